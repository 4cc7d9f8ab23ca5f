import pytest
from helpers import gcl, slow

from gcl_core import GclError
from gcl_core.flows.benchmark import benchmark_plans
from gcl_core.tasks.plan import Plan
from gcl_core.tasks.request import RunRequest


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "corra"], "Did you mean 'cora'"),
        slow(["run", "digits", "--set", "train.alpha=2"], "train.alpha cannot be '2'"),
        (["run", "digits", "--set", "train.epochs"], "has no value"),
        (["run", "digits", "--seed", "-1"], "seed cannot be -1"),
        slow(["benchmark", "--datasets", "digits,nope"], "'nope'"),
        (["up", "--host", "0.0.0.0"], "need credentials"),
    ],
    ids=str,
)
def test_a_command_gives_a_short_error(arguments, message, shared_servers):
    done = gcl(*arguments, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
    assert len(done.stderr.splitlines()) <= 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "nope"}, "Unknown method"),
        ({"preset": "nope"}, "preset 'nope'"),
        ({"settings": {"train.alpha": "2"}}, "train.alpha cannot be '2'"),
        ({"device": "tpu"}, "Use auto, cpu"),
        ({"rerun": "probe", "until": "train"}, "does not depend on"),
    ],
    ids=str,
)
def test_a_run_is_refused_while_it_is_planned(options, message):
    with pytest.raises(GclError, match=message):
        Plan(RunRequest.checked(graph="digits", **options))


@pytest.mark.parametrize(("datasets", "seeds", "message"), [(["digits", "nope"], 1, "'nope'"), ([], 0, "is a count")])
def test_a_benchmark_is_refused_while_it_is_planned(datasets, seeds, message):
    with pytest.raises(GclError, match=message):
        benchmark_plans(datasets, ["dkgccl"], seeds, None, None)
