"""Runs jobs in one JVM, under the Python that has PyFlink. Each line of input is a job, and is answered by a line.

A job is JSON: `tables` to create, a `query`, and a `sink` among the tables or a `result` folder for its changes.
If both are null, the changes are discarded.

The answer is what the job took, with its planning and the start of its cluster. Compiling to machine code
counts as start-up: the JVM's compiler threads get the other cores, and their CPU time is left out.
"""

import importlib
import json
import os
import sys
import time
from pathlib import Path

SETTINGS = {
    "jobmanager.bind-host": "127.0.0.1",
    "jobmanager.rpc.address": "127.0.0.1",
    "taskmanager.bind-host": "127.0.0.1",
    "taskmanager.host": "127.0.0.1",
    "rest.bind-address": "127.0.0.1",
    "rest.address": "127.0.0.1",
    "rest.bind-port": "0",
    "execution.runtime-mode": "streaming",
    "parallelism.default": "1",
    "pipeline.object-reuse": "true",
    "restart-strategy.type": "none",
    "state.backend.type": "hashmap",
    "taskmanager.memory.managed.size": "512m",
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "2 s",
    "table.exec.mini-batch.size": "100000",
    "table.optimizer.agg-phase-strategy": "TWO_PHASE",
    "table.local-time-zone": "UTC",
}


def used(process: Path) -> float:
    """The CPU seconds of a process's or a thread's folder under /proc."""
    user, system = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def main() -> None:
    # By name, since the type checker's environment has no PyFlink.
    common, table, gateway = (importlib.import_module(f"pyflink.{x}") for x in ("common", "table", "java_gateway"))
    jvm = gateway.get_gateway().jvm

    process = Path(jvm.java.io.File("/proc/self").getCanonicalPath())
    compilers = [thread for thread in process.glob("task/*") if "CompilerThre" in (thread / "comm").read_text()]
    spare_cores = os.sched_getaffinity(os.getppid()) - os.sched_getaffinity(0)
    for thread in compilers if spare_cores else []:
        os.sched_setaffinity(int(thread.name), spare_cores)

    def cpu_seconds() -> float:
        return used(process) - sum(used(thread) for thread in compilers)

    for line in sys.stdin:
        job, configuration = json.loads(line), common.Configuration()
        for name, value in SETTINGS.items():
            configuration.set_string(name, value)
        environment = table.TableEnvironment.create(configuration)
        for statement in job["tables"]:
            environment.execute_sql(statement)
        query = environment.sql_query(job["query"])
        if job["result"]:
            files = table.TableDescriptor.for_connector("filesystem").option("path", job["result"])
            sink = files.format("debezium-json").build()
        else:
            sink = job["sink"] or table.TableDescriptor.for_connector("blackhole").build()
        jvm.System.gc()
        wall, cpu = time.perf_counter(), cpu_seconds()
        query.execute_insert(sink).wait()
        print(json.dumps({"wall": time.perf_counter() - wall, "cpu": cpu_seconds() - cpu}), flush=True)


if __name__ == "__main__":
    main()
