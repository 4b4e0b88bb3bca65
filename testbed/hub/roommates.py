"""Several students on one node, for what happens to all of them when it is lost."""

import asyncio


async def roommates(bed, hub, drivers):
    """Students, by name, whose servers all run on one node."""
    students = [await bed.new_student(hub, driver, name) for name, driver in drivers.items()]
    zone = students[0].zone
    node = await bed.cluster.add_node(f"{zone}-a", zone)
    for student in students:
        student.a, bed.cluster.homes[student.name] = node, (drivers[student.name], zone)
    spawns = await asyncio.gather(*(student.spawn() for student in students))
    assert all(spawn.succeeded for spawn in spawns)
    return students
