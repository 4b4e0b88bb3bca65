"""The ways that a volume gets stuck on node A. The tests, the demo and the benchmark share them.

Each starts from a student whose server runs on A, and ends with that server stopped.
"""

from .processes import until
from .simulated.kubelet import REAL_PACE, SHUTDOWN_TAINT


async def clean_stop(student):
    await student.stop_and_detach()


async def stuck_unmount(student):
    student.a.stick_unmounts()
    await student.stop()


async def just_stopped(student):
    """Nothing is wrong, but a kubelet at the real pace takes seconds to report the unmount."""
    student.a.pace = REAL_PACE
    await student.a.until_next_report()
    await student.stop()
    await student.a.until_unmounted(student.disk)


async def no_pod_address_left(student):
    student.a.run_out_of_addresses()
    await just_stopped(student)


async def plugin_dead(student):
    await just_stopped(student)
    student.a.kill_plugin()


async def unstage_hanging(student):
    student.a.hang_unstages()
    await student.stop()


async def stuck_unmount_on_full_node(student):
    await student.a.fill()
    await stuck_unmount(student)


async def stuck_unmount_on_cordoned_node(student):
    await student.a.cordon()
    await stuck_unmount(student)


async def open_in_viewer(student):
    await student.open_viewer(student.a)
    await student.stop()


async def open_in_viewer_on_full_node(student):
    await student.a.fill()
    await open_in_viewer(student)


async def forgotten_attachment(student):
    await student.stop_and_detach()
    await student.attach_behind_the_controller(student.a)


async def forgotten_attachment_on_full_node(student):
    await student.a.fill()
    await forgotten_attachment(student)


async def node_deleted(student):
    await stuck_unmount(student)
    await student.a.destroy()


async def node_cut_off(student):
    """The old server goes on writing, though its pod is gone from the API."""
    student.a.cut_off()
    await student.a.until_not_ready()
    await student.lose_pod()


async def node_powered_off(student):
    """The cloud's taint comes after the stop, so that what follows is the next spawn's doing."""
    student.a.power_off()
    await student.a.until_not_ready()
    await student.lose_pod()
    await student.a.shut_down()


async def node_booting(student):
    """Back from a power cut, with the disk mounted again, and not yet Ready.

    The cloud's taint lands after the mount, or a release while it is off would end the story.
    """
    student.a.power_off()
    await student.a.until_not_ready()
    student.a.boot()
    await until(lambda: student.a.has_mounted(student.disk), "the disk to be mounted again")
    await student.a.taint(SHUTDOWN_TAINT)
    await stuck_unmount(student)


async def detach_failing(student, error="rpc error: code = Internal desc = the array is offline"):
    student.disk.detach_error = error
    await student.stop()
    await until(
        lambda: "detachError" in student.attachments[student.a.name]["status"], "the detach to fail"
    )


async def detach_not_made(student):
    """No attachment is left, and every other node's attach is refused."""
    student.disk.skips_next_detach = True
    await student.stop_and_detach()


def let_the_first_release_count(*students):
    """Node A's next report could list a stuck volume again before the controller has acted."""
    for student in students:
        student.a.reports_volumes = False
