"""`replay fix` on a recording by stock robosuite."""

import pytest

from tests.support.fixing import env_args, fix, stating


@pytest.mark.slow
def test_the_controller_and_the_rate_go_into_the_metadata(stock):
    def misstate(stated):
        stated["env_kwargs"]["control_freq"] = 10
        stated["env_kwargs"]["controller_configs"]["body_parts"]["right"]["kp"] = 60

    source = stock(controller={"kp": 150})
    file = stating(source, "env_args", misstate)
    report = fix(file, "recorder.rate_hz = 20\ncontroller.kp = 150")
    assert (report.exit_code, report.notes) == (0, [])
    assert env_args("fixed") == env_args(source)
