"""Makes `gcl-gpu` a Kubernetes work pool, in which each run is a job that asks for GPUs.

python deploy/kubernetes/create_pool.py IMAGE [--jobs N] [--namespace NAME] [--memory 32Gi]

It needs prefect-kubernetes, and PREFECT_API_URL.
"""

import argparse
from typing import Any

from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.exceptions import ObjectNotFound
from prefect_kubernetes.worker import KubernetesWorker

POOL = "gcl-gpu"
# It holds the variables that every worker needs; see docs/deploy.md.
SECRET = "gcl"


def job_template(image: str, namespace: str, memory: str) -> dict[str, Any]:
    template = KubernetesWorker.get_default_base_job_template()
    for name, default in {"image": image, "namespace": namespace, "finished_job_ttl": 3600}.items():
        template["variables"]["properties"][name]["default"] = default
    pod = template["job_configuration"]["job_manifest"]["spec"]["template"]["spec"]
    pod["tolerations"] = [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
    (container,) = pod["containers"]
    container["resources"] = {"limits": {"nvidia.com/gpu": 1, "memory": memory}}
    container["envFrom"] = [{"secretRef": {"name": SECRET}}]
    return template


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image")
    parser.add_argument("--jobs", type=int, default=4, help="how many may run at once")
    parser.add_argument("--namespace", default="gcl")
    parser.add_argument("--memory", default="32Gi")
    arguments = parser.parse_args()
    template = job_template(arguments.image, arguments.namespace, arguments.memory)
    pool = WorkPoolCreate(name=POOL, type="kubernetes", base_job_template=template, concurrency_limit=arguments.jobs)
    with get_client(sync_client=True) as client:
        try:
            # A pool's type cannot be changed, and `gcl up` has made this one for processes.
            if client.read_work_pool(POOL).type != pool.type:
                client.delete_work_pool(POOL)
        except ObjectNotFound:
            pass
        client.create_work_pool(pool, overwrite=True)
    print(f"{POOL} is a Kubernetes pool. Restart `gcl up`, so that it registers run/gpu there.")


if __name__ == "__main__":
    main()
