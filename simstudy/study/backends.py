"""Where supervisors run: in threads of this process, or on a Dask cluster. Both give plain futures."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

from joblib import cpu_count

from simstudy.contract import InputError
from simstudy.study import workers
from simstudy.study.fingerprint import statistics_digest


class Backend(NamedTuple):
    executor: Executor
    slots: Callable[[], int]  # how many chunks can run at once just now


def open_backend(config: dict[str, Any], run: str) -> AbstractContextManager[Backend]:
    jobs = config["jobs"] or (1 if config["device"] == "gpu" else -1)
    jobs = cpu_count() if jobs == -1 else jobs
    if config["backend"]["name"] == "dask":
        return _dask(config["backend"]["address"], jobs, run)
    return _local(jobs, run)


@contextmanager
def _local(jobs: int, run: str) -> Iterator[Backend]:
    with ThreadPoolExecutor(jobs) as executor:
        try:
            yield Backend(executor, lambda: jobs)
        finally:
            workers.cancel(run)


@contextmanager
def _dask(address: str | None, jobs: int, run: str) -> Iterator[Backend]:
    try:
        import distributed
    except ImportError:
        raise InputError("backend=dask needs Dask. Install it with: pip install 'simstudy[dask]'") from None

    with ExitStack() as stack:
        try:
            cluster = address or stack.enter_context(_local_cluster(jobs))
            client = stack.enter_context(distributed.Client(cluster, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        try:
            _require_same_code(client)
            yield Backend(client.get_executor(pure=False), lambda: sum(client.nthreads().values()))
        except (
            distributed.KilledWorker,
            distributed.comm.CommClosedError,
            distributed.CancelledError,
        ) as error:
            raise InputError(
                f"lost the cluster ({type(error).__name__}). Run the command again to resume."
            ) from None
        finally:
            with suppress(OSError, RuntimeError):  # the scheduler may be gone
                if client.status == "running":
                    client.run(workers.cancel, run, on_error="ignore")


def _local_cluster(jobs: int) -> Any:
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=jobs,
        threads_per_worker=1,
        processes=False,  # they only supervise: the fits run in processes of their own
        memory_limit=None,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.ERROR,
    )


def _require_same_code(client: Any) -> None:
    def their_digest() -> str:  # nested, so that it is sent by value and runs even without simstudy
        from simstudy.study.fingerprint import statistics_digest

        return statistics_digest()

    for worker, found in client.run(their_digest, on_error="return").items():
        if found != statistics_digest():
            raise InputError(
                f"the Dask worker {worker} lacks this version of simstudy. Install the same one there."
            )
