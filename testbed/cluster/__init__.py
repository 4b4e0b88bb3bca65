"""What both kinds of node share: the cloud, the driver's controller, and the truth of the disks."""
