"""Starts a toy experiment as separate processes, alone or as several hosts on loopback."""

import os
import socket
import subprocess
import sys
import time

from tests.offline import ROOT


def write_experiment(config, file):
    file.write_text(
        "from ml_collections import ConfigDict\n"
        f"def get_config(): return ConfigDict({config.to_dict()})"
    )
    return file


def launch(file, workdir, *flags, hosts=1, devices=1, quick=True):
    """A process for each host, with so many devices each. Their output goes beside `file`."""
    variables = {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    variables["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(quick)
    if hosts > 1:
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        variables |= {"JAX_COORDINATOR_ADDRESS": address, "JAX_NUM_PROCESSES": str(hosts)}
    command = sys.executable, "launch.py", f"--config={file}", f"--workdir={workdir}", *flags
    processes = []
    for number in range(hosts):
        own = {"JAX_PROCESS_ID": str(number)} if hosts > 1 else {}
        with (log := file.with_name(f"{workdir.name}-{number}.log")).open("w") as output:
            streams = {"stdout": output, "stderr": output}
            process = subprocess.Popen(
                command, cwd=ROOT, env=os.environ | variables | own, **streams
            )
        process.log = log
        processes.append(process)
    return processes


def finish(processes, status=0):
    try:
        for process in processes:
            assert process.wait(300) == status, process.log.read_text()[-3000:]
    finally:
        for process in processes:
            process.kill()


def wait_for(condition, processes):
    while not condition():
        for process in processes:
            assert process.poll() is None, process.log.read_text()[-3000:]
        time.sleep(0.002)
