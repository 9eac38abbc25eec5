"""Where supervisors run: in threads of this process, or on a Dask cluster. Both give plain futures."""

import logging
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

from joblib import cpu_count

from simstudy.contract import InputError
from simstudy.study import workers
from simstudy.study.fingerprint import Fingerprints, installation, libraries_of

_REFUSED = "the Dask worker"  # a worker that lacks simstudy can raise only Python's own exceptions


class Backend(NamedTuple):
    submit: Callable[..., Future]  # takes a function and its arguments
    slots: Callable[[], int]  # how many chunks can run at once just now


def open_backend(config: dict[str, Any], run: str, code: Fingerprints) -> AbstractContextManager[Backend]:
    jobs = config["jobs"] or (1 if config["device"] == "gpu" else -1)
    jobs = cpu_count() if jobs == -1 else jobs
    if config["backend"]["name"] == "dask":
        return _dask(config["backend"]["address"], jobs, run, code)
    return _local(jobs, run)


@contextmanager
def _local(jobs: int, run: str) -> Iterator[Backend]:
    with ThreadPoolExecutor(jobs) as executor:
        try:
            yield Backend(executor.submit, lambda: jobs)
        finally:
            workers.cancel(run)


@contextmanager
def _dask(address: str | None, jobs: int, run: str, code: Fingerprints) -> Iterator[Backend]:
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
            submit = client.get_executor(pure=False).submit
            checked = _with_code_check(submit, code) if address else submit
            yield Backend(checked, lambda: sum(client.nthreads().values()))
        except ImportError as error:
            if not str(error).startswith(_REFUSED):
                raise
            raise InputError(str(error)) from None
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


def _with_code_check(submit: Callable[..., Future], code: Fingerprints) -> Callable[..., Future]:
    """Workers may join at any time, and their disks may change, so each task checks its own worker."""
    asked = libraries_of(code.snapshot), list(code.installed)
    expected = installation(*asked)
    refusal = _REFUSED + " {} differs from this machine in {}. Install the same there, and start it again."

    def checked(task: bytes) -> Any:  # nested, so that it is sent by value and runs whatever is installed
        from distributed import get_worker

        worker: Any = get_worker()
        try:
            from simstudy.study.fingerprint import installation
        except ImportError:
            raise ImportError(refusal.format(worker.address, "simstudy")) from None
        found = installation(*asked)
        loaded = vars(worker).setdefault("simstudy_loaded", {})
        for name, wanted in expected.items():
            if found.get(name) != wanted or loaded.setdefault(name, wanted) != wanted:
                raise ImportError(refusal.format(worker.address, name))
        function, arguments = pickle.loads(task)
        return function(*arguments)

    def submit_checked(function: Callable[..., Any], *arguments: Any) -> Future:
        return submit(checked, pickle.dumps((function, arguments)))

    return submit_checked
