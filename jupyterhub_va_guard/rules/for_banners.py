"""What a student reads on the home page and the profile form, where no spawn has the words."""

from .for_teachers import ABOUT_THE_PROFILE, why

ON_A_LOST_MACHINE = (
    "Your server is on a machine that has stopped working, so it may not answer. "
    "If this goes on, please tell your administrator."
)
WILL_BE_PINNED = (
    "Your files are still attached to the machine you used last time, so your next server will "
    "try to start there. It fits best if you choose the same options as last time."
)


def about_a_start(reason: str, *, has_failed: bool) -> str:
    if not has_failed:
        return f"Your server is waiting to start. {why(reason)}"
    advice = "Try again, and if that fails too, please tell your administrator."
    if reason in ABOUT_THE_PROFILE:
        advice = "Choose the same options as last time, or else please tell your administrator."
    return f"Your last start failed. {why(reason)} {advice}"
