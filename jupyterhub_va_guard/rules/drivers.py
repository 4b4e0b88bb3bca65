"""What a detach does on each CSI driver. The table in docs/drivers.md is made from DRIVERS."""

import re
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

from .decision import Policy
from .facts import Volume

ANY = "*"
EBS = "ebs.csi.aws.com"
GCE_PD = "pd.csi.storage.gke.io"
AZURE_DISK = "disk.csi.azure.com"
CEPH_RBD = "rbd.csi.ceph.com"
AZURE_FILE = "file.csi.azure.com"
CINDER = "cinder.csi.openstack.org"
VSPHERE = "csi.vsphere.vmware.com"

# The PV field of each in-tree plugin, and the CSI driver that Kubernetes hands it to.
MIGRATED_PLUGINS = {
    "awsElasticBlockStore": EBS,
    "gcePersistentDisk": GCE_PD,
    "azureDisk": AZURE_DISK,
    "azureFile": AZURE_FILE,
    "cinder": CINDER,
    "vsphereVolume": VSPHERE,
    "portworxVolume": "pxd.portworx.com",
}
# The PV field of each in-tree network filesystem that has no CSI driver, and its filesystem type.
IN_TREE_SHARES = {"nfs": "nfs", "cephfs": "ceph", "glusterfs": "glusterfs", "quobyte": "quobyte"}


class Storage(StrEnum):
    EXCLUSIVE = "exclusive"
    """A detach cuts the machine off from the disk."""
    NETWORK_FILESYSTEM = "network-filesystem"
    """A server arbitrates between clients, so several machines can mount it without damage."""
    BLOCK = "block"
    """Anything else: a detach may leave the old machine writing."""


class Detach(StrEnum):
    """Each completes the sentence "The driver ... on detach"."""

    UNPLUGS = "unplugs the disk"
    REVOKES = "has the array revoke the node's access"
    STOPS_REPLICAS = "stops every replica that it can reach"
    MAY_NOT_FENCE = "may leave the machine connected"
    NEVER_FENCES = "leaves the machine connected"
    SHARE = "needs no fence"
    UNEXPORTS = "can take the share away from the node"

    @property
    def storage(self) -> Storage:
        if self in (Detach.UNPLUGS, Detach.REVOKES, Detach.STOPS_REPLICAS):
            return Storage.EXCLUSIVE
        if self in (Detach.SHARE, Detach.UNEXPORTS):
            return Storage.NETWORK_FILESYSTEM
        return Storage.BLOCK


@dataclass(frozen=True, slots=True)
class When:
    """Picks some of a driver's volumes."""

    field: str
    """`csi.volumeHandle`, `csi.fsType`, or the key of a volume attribute."""
    pattern: str
    text: str

    def holds(self, volume: Volume) -> bool:
        # Azure's drivers ignore the case of keys.
        fields = {key.lower(): value for key, value in volume.attributes.items()}
        fields |= {"csi.volumehandle": volume.handle or "", "csi.fstype": volume.fs_type}
        return bool(re.search(self.pattern, fields.get(self.field.lower(), ""), re.IGNORECASE))


@dataclass(frozen=True, slots=True)
class Driver:
    name: str
    detach: Detach
    source: str
    """A GitHub repository and the file that was read, unless it says otherwise."""
    when: When | None = None
    attaches_once: bool = False
    """A second attachment is refused for as long as another machine has the disk."""
    ignores_the_node: bool = False
    """A detach takes the disk from whoever has it."""
    prefixed: bool = False
    """The name also counts behind a prefix and a dot, which Rook and Manila's chart add."""
    note: str = ""

    @property
    def is_share(self) -> bool:
        return self.detach.storage is Storage.NETWORK_FILESYSTEM

    def is_named(self, name: str) -> bool:
        return self.name in (ANY, name) or (self.prefixed and name.endswith(f".{self.name}"))


_DEMOCRATIC = "democratic-csi/democratic-csi src/driver/index.js"
_EBS = "kubernetes-sigs/aws-ebs-csi-driver pkg/driver/controller.go"
_GCE_PD = (
    "kubernetes-sigs/gcp-compute-persistent-disk-csi-driver pkg/gce-pd-csi-driver/controller.go"
)
_AZURE_FILE = "kubernetes-sigs/azurefile-csi-driver pkg/azurefile/nodeserver.go"
_VSPHERE = "kubernetes-sigs/vsphere-csi-driver pkg/csi/service/vanilla/controller.go"
_HPE = "hpe-storage/csi-driver pkg/driver/controller_server.go"
_POWERSTORE = "dell/csi-powerstore pkg/controller/controller.go"
_HANDLE = "csi.volumeHandle"
_GO_TRUE = "^(1|t|true)$"
_SHARED_FS_TYPES = "^(nfs4?|cifs|smb3?|ceph|glusterfs|quobyte|lustre|beegfs|gpfs|wekafs)$"

# The first row that fits a volume counts.
# fmt: off
DRIVERS = (
    Driver(ANY, Detach.SHARE, _DEMOCRATIC,
           When("node_attach_driver", "^(nfs|smb)$", "democratic-csi over NFS or SMB")),
    Driver(ANY, Detach.NEVER_FENCES, _DEMOCRATIC,
           When("node_attach_driver", ".", "democratic-csi over anything else")),

    # Clouds and hypervisors
    Driver(EBS, Detach.NEVER_FENCES, _EBS, When(_HANDLE, "^local-ebs://", "node-local volumes")),
    Driver(EBS, Detach.UNPLUGS, _EBS, attaches_once=True),
    Driver("ebs.csi.eks.amazonaws.com", Detach.UNPLUGS, "The EKS user guide; no source is public"),
    Driver(GCE_PD, Detach.UNPLUGS, _GCE_PD,
           When("force-attach", "^true$", "`availability-class: regional-hard-failover`"),
           note="An attach takes the disk from whichever machine has it"),
    Driver(GCE_PD, Detach.UNPLUGS, _GCE_PD, attaches_once=True),
    Driver(AZURE_DISK, Detach.UNPLUGS,
           "kubernetes-sigs/azuredisk-csi-driver pkg/azuredisk/controllerserver.go",
           note="An attach takes the disk from a machine that has no VolumeAttachment for it"),
    Driver(CINDER, Detach.UNPLUGS,
           "kubernetes/cloud-provider-openstack pkg/csi/cinder/openstack/openstack_volumes.go",
           note="It attaches a multiattach volume twice, and the PV does not show which are"),
    Driver(VSPHERE, Detach.SHARE, _VSPHERE, When(_HANDLE, "^file:", "file volumes")),
    Driver(VSPHERE, Detach.UNPLUGS, _VSPHERE, attaches_once=True),
    Driver("named-disk.csi.cloud-director.vmware.com", Detach.UNPLUGS,
           "vmware/cloud-director-named-disk-csi-driver pkg/csi/controller.go", attaches_once=True,
           note="1.1 to 1.6 answer NotFound for any failed look-up, so the Node must be gone too"),
    Driver("csi.hetzner.cloud", Detach.UNPLUGS,
           "hetznercloud/csi-driver internal/volsrv/volume.go", attaches_once=True),
    Driver("dobs.csi.digitalocean.com", Detach.UNPLUGS,
           "digitalocean/csi-digitalocean driver/controller.go", attaches_once=True),
    Driver("linodebs.csi.linode.com", Detach.UNPLUGS,
           "linode/linode-blockstorage-csi-driver internal/driver/controllerserver.go",
           attaches_once=True),
    Driver("csi.civo.com", Detach.UNPLUGS,
           "civo/civo-csi pkg/driver/controller_server.go", attaches_once=True),
    Driver("csi.cloudstack.apache.org", Detach.UNPLUGS,
           "cloudstack/cloudstack-csi-driver pkg/driver/controller.go", attaches_once=True),
    Driver("storage.csi.upcloud.com", Detach.UNPLUGS,
           "UpCloudLtd/upcloud-csi internal/controller/controller.go", note="As of 2024"),
    Driver("vpc.block.csi.ibm.io", Detach.UNPLUGS,
           "kubernetes-sigs/ibm-vpc-block-csi-driver pkg/ibmcsidriver/controller.go"),
    Driver("block-storage.csi.stackit.cloud", Detach.UNPLUGS,
           "stackitcloud/cloud-provider-stackit pkg/csi/blockstorage/controllerserver.go"),
    Driver("csi.ovirt.org", Detach.UNPLUGS,
           "openshift/ovirt-csi-driver pkg/service/controller.go", note="As of 2021"),
    Driver("csi.scaleway.com", Detach.UNPLUGS,
           "scaleway/scaleway-csi pkg/driver/controller.go", ignores_the_node=True),
    Driver("csi.exoscale.com", Detach.UNPLUGS,
           "exoscale/exoscale-csi-driver driver/controller.go", ignores_the_node=True),
    Driver("csi.kubevirt.io", Detach.MAY_NOT_FENCE, "kubevirt/csi-driver pkg/service/controller.go",
           note="It unplugs only if the VM's host answers"),
    Driver("driver.harvesterhci.io", Detach.MAY_NOT_FENCE,
           "harvester/harvester-csi-driver pkg/csi/controller_server.go",
           note="It unplugs only if the VM's host answers"),
    Driver("diskplugin.csi.alibabacloud.com", Detach.MAY_NOT_FENCE,
           "kubernetes-sigs/alibaba-cloud-csi-driver pkg/disk/controllerserver.go",
           note="A setting of the driver turns detaching off"),
    Driver("block.csi.vultr.com", Detach.MAY_NOT_FENCE, "vultr/vultr-csi driver/controller.go",
           note="It reports success if it fails to read the disk"),
    Driver("blockvolume.csi.oraclecloud.com", Detach.MAY_NOT_FENCE,
           "oracle/oci-cloud-controller-manager pkg/csi/driver/bv_controller.go",
           note="It reports success once the Node is gone"),
    Driver("csi.proxmox.sinextra.dev", Detach.MAY_NOT_FENCE,
           "sergelogvinov/proxmox-csi-plugin pkg/csi/controller.go",
           note="It can report success once the Node is gone"),

    # Storage in the cluster, and arrays
    Driver("driver.longhorn.io", Detach.MAY_NOT_FENCE,
           "longhorn/longhorn-manager csi/node_server.go",
           When("migratable", _GO_TRUE, "`migratable`"),
           note="It is a block device, though it is marked as shared, and two nodes can have it"),
    Driver("driver.longhorn.io", Detach.SHARE, "longhorn/longhorn-manager csi/controller_server.go",
           When("share", _GO_TRUE, "ReadWriteMany, which it serves over NFS")),
    Driver("driver.longhorn.io", Detach.STOPS_REPLICAS,
           "longhorn/longhorn-manager controller/volume_controller.go"),
    Driver(CEPH_RBD, Detach.NEVER_FENCES,
           "ceph/ceph-csi internal/rbd/controllerserver.go", prefixed=True, note="As of 2024"),
    Driver("linstor.csi.linbit.com", Detach.NEVER_FENCES,
           "piraeusdatastore/linstor-csi pkg/client/linstor.go"),
    Driver("iscsi.csi.k8s.io", Detach.NEVER_FENCES,
           "kubernetes-csi/csi-driver-iscsi pkg/iscsi/controllerserver.go"),
    Driver("csi.san.synology.com", Detach.NEVER_FENCES,
           "SynologyOpenSource/synology-csi pkg/driver/controllerserver.go"),
    Driver("org.democratic-csi.iscsi", Detach.NEVER_FENCES, _DEMOCRATIC),
    Driver("io.openebs.csi-mayastor", Detach.MAY_NOT_FENCE,
           "openebs/mayastor-control-plane "
           "control-plane/csi-driver/src/bin/controller/controller.rs",
           ignores_the_node=True, note="As of 2024"),
    Driver("csi.trident.netapp.io", Detach.UNEXPORTS,
           "NetApp/trident storage_drivers/ontap/ontap_nas.go",
           When("protocol", "^file$", "NFS and SMB"),
           note="It does so with `autoExportPolicy`, which a PV does not show"),
    Driver("csi.trident.netapp.io", Detach.MAY_NOT_FENCE,
           "NetApp/trident storage_drivers/ontap/ontap_san.go",
           note="`ontap-san` revokes access and `solidfire-san` does not; a PV does not say which"),
    Driver("csi.hpe.com", Detach.SHARE, _HPE, When("accessProtocol", "^nfs$", "the array's NFS")),
    Driver("csi.hpe.com", Detach.MAY_NOT_FENCE, _HPE,
           note="It leaves that to the array's provider, and TrueNAS's ends no iSCSI connection"),
    Driver("csi-powerstore.dellemc.com", Detach.UNEXPORTS, _POWERSTORE,
           When(_HANDLE, "/nfs$", "NFS")),
    Driver("csi-powerstore.dellemc.com", Detach.REVOKES, _POWERSTORE,
           When(_HANDLE, "/scsi$", "block volumes on one array")),
    Driver("csi-powerstore.dellemc.com", Detach.MAY_NOT_FENCE, _POWERSTORE,
           note="For a Metro volume it can put off one of the two arrays"),

    # Network filesystems
    Driver("nfs.csi.k8s.io", Detach.SHARE, "kubernetes-csi/csi-driver-nfs", prefixed=True),
    Driver("smb.csi.k8s.io", Detach.SHARE, "kubernetes-csi/csi-driver-smb", prefixed=True),
    Driver("cephfs.csi.ceph.com", Detach.SHARE, "ceph/ceph-csi cmd/cephcsi.go", prefixed=True),
    Driver("nfs.csi.ceph.com", Detach.SHARE, "ceph/ceph-csi cmd/cephcsi.go", prefixed=True),
    Driver("efs.csi.aws.com", Detach.SHARE,
           "kubernetes-sigs/aws-efs-csi-driver pkg/driver/driver.go"),
    Driver(AZURE_FILE, Detach.MAY_NOT_FENCE, _AZURE_FILE,
           When("fsType", "^(ext[234]|xfs)$", "a disk image, by `fsType`")),
    Driver(AZURE_FILE, Detach.MAY_NOT_FENCE, _AZURE_FILE,
           When("diskName", r"\.vhd", "a disk image, by `diskName`")),
    Driver(AZURE_FILE, Detach.MAY_NOT_FENCE, _AZURE_FILE,
           When(_HANDLE, r"\.vhd", "a disk image, by its handle")),
    Driver(AZURE_FILE, Detach.SHARE, _AZURE_FILE),
    Driver("filestore.csi.storage.gke.io", Detach.SHARE,
           "kubernetes-sigs/gcp-filestore-csi-driver cmd/main.go"),
    Driver("manila.csi.openstack.org", Detach.SHARE,
           "kubernetes/cloud-provider-openstack cmd/manila-csi-plugin/main.go", prefixed=True),
    Driver("fsx.openzfs.csi.aws.com", Detach.SHARE,
           "kubernetes-sigs/aws-fsx-openzfs-csi-driver pkg/driver/driver.go"),
    Driver("csi-isilon.dellemc.com", Detach.UNEXPORTS, "dell/csi-powerscale service/controller.go"),

    # Parallel filesystems
    Driver("fsx.csi.aws.com", Detach.SHARE,
           "kubernetes-sigs/aws-fsx-csi-driver pkg/driver/driver.go"),
    Driver("azurelustre.csi.azure.com", Detach.SHARE,
           "kubernetes-sigs/azurelustre-csi-driver pkg/azurelustre/azurelustre.go"),
    Driver("lustre.csi.storage.gke.io", Detach.SHARE,
           "GoogleCloudPlatform/lustre-csi-driver pkg/csi_driver/lustre_driver.go"),
    Driver("lustre-csi.hpe.com", Detach.SHARE,
           "HewlettPackard/lustre-csi-driver pkg/hpelustreplugin/main.go"),
    Driver("beegfs.csi.netapp.com", Detach.SHARE,
           "ThinkParQ/beegfs-csi-driver cmd/beegfs-csi-driver/main.go"),
    Driver("spectrumscale.csi.ibm.com", Detach.SHARE,
           "IBM/ibm-spectrum-scale-csi driver/csiplugin/controllerserver.go"),
    Driver("csi.weka.io", Detach.SHARE, "weka/csi-wekafs cmd/wekafsplugin/main.go"),

    # Filesystems on object storage
    Driver("csi.juicefs.com", Detach.SHARE, "juicedata/juicefs-csi-driver pkg/config/config.go"),
    Driver("seaweedfs-csi-driver", Detach.SHARE,
           "seaweedfs/seaweedfs-csi-driver pkg/driver/controllerserver.go"),
    Driver("blob.csi.azure.com", Detach.SHARE, "kubernetes-sigs/blob-csi-driver pkg/blob/blob.go"),
    Driver("s3.csi.aws.com", Detach.SHARE, "awslabs/mountpoint-s3-csi-driver pkg/driver/driver.go"),
    Driver("gcsfuse.csi.storage.gke.io", Detach.UNEXPORTS,
           "GoogleCloudPlatform/gcs-fuse-csi-driver pkg/csi_driver/controller.go",
           note="With shared mounts, a detach deletes the pod that serves the node's mount"),

    Driver(ANY, Detach.SHARE, "The PV itself",
           When("csi.fsType", _SHARED_FS_TYPES,
                "any PV whose `fsType` or in-tree type is NFS, SMB, CephFS, GlusterFS, Quobyte, "
                "Lustre, BeeGFS, GPFS or WekaFS")),
)
# fmt: on


def classify(volume: Volume, policy: Policy) -> Storage:
    """In doubt, a volume is a block device that nothing can fence.

    The admin's options settle a doubt, and never overrule what the table knows.
    """
    row = _row(volume)
    if row and row.detach is not Detach.MAY_NOT_FENCE:
        return row.detach.storage
    if row is None and volume.driver in policy.share_drivers and not volume.raw_block:
        return Storage.NETWORK_FILESYSTEM
    return Storage.EXCLUSIVE if volume.driver in policy.exclusive_drivers else Storage.BLOCK


def attaches_only_once(volume: Volume) -> bool:
    """Whether a second attachment is refused, whatever Kubernetes records of the first."""
    row = _row(volume)
    return bool(row and row.attaches_once)


def detaches_named_node_only(volume: Volume) -> bool:
    """Whether a detach is known never to take the disk from another node than the one named."""
    row = _row(volume)
    return bool(row and not row.ignores_the_node)


def detach_can_break_the_mount(volume: Volume) -> bool:
    """Whether a detach can take this network filesystem from a node that still has it mounted."""
    row = _row(volume)
    return bool(row and row.detach is Detach.UNEXPORTS)


def is_ceph_rbd(volume: Volume) -> bool:
    """Its driver can fence a node, but only one that has the out-of-service taint."""
    row = _row(volume)
    return bool(row and row.name == CEPH_RBD)


def never_fences(driver: str) -> bool:
    """Whether this block driver's detach is known to leave the old machine able to write."""
    return any(row.detach is Detach.NEVER_FENCES and not row.when for row in _rows(driver))


def serves_block_devices(driver: str) -> bool:
    """Whether this driver's volumes are known to be block devices, unless a PV shows otherwise."""
    return any(not (row.is_share or row.when) for row in _rows(driver))


def fence_text(volume: Volume) -> str:
    """Why a detach cuts the machine off from this exclusive volume, as a clause of a proof."""
    row = _row(volume)
    if row and row.detach.storage is Storage.EXCLUSIVE:
        return f"{volume.driver} {row.detach} on detach"
    return f"{volume.driver} is in exclusive_drivers"


def _row(volume: Volume) -> Driver | None:
    for row in _rows(volume.driver or ""):
        if volume.raw_block and row.is_share:
            continue
        if row.when is None or row.when.holds(volume):
            return row
    return None


@lru_cache(maxsize=64)
def _rows(driver: str) -> tuple[Driver, ...]:
    return tuple(row for row in DRIVERS if row.is_named(driver))
