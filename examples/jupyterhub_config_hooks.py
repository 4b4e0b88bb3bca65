"""Guard a hub that has to keep its own spawner class, and has hooks of its own."""

import jupyterhub_va_guard


async def pre_spawn_hook(spawner):
    # First, so that a spawn page which opens while the rest runs shows the guard's messages.
    jupyterhub_va_guard.pre_spawn_hook(spawner)
    spawner.environment["COURSE"] = "statistics"


async def post_stop_hook(spawner):
    jupyterhub_va_guard.post_stop_hook(spawner)
    spawner.log.info("Goodbye, %s", spawner.user.name)


c.Spawner.pre_spawn_hook = pre_spawn_hook
c.Spawner.post_stop_hook = post_stop_hook
