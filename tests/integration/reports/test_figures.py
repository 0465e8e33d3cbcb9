"""Figures and lists that every report takes from the results."""

from harness import OPENAI, cases


def test_a_suite_keeps_its_latency_when_one_trial_errs(project):
    project.write(
        "conftest.py",
        """
        from pytest_stageflow import Target

        class Mute(Target):
            def run(self, case, context):
                return "" if case.id == "c0" else case.input

        def pytest_stageflow_targets():
            return {"mute": Mute}
        """,
    )
    project.suite(target={"kind": "mute"}, dataset=cases(2))
    suite = project.run().suite
    assert suite["errors"] == 1
    assert suite["mean_latency_ms"] is not None


def test_a_case_that_always_failed_did_not_get_worse(project):
    def write(answer):
        dataset = [{"id": f"c{n}", "output": answer if n else "no"} for n in range(30)]
        graders = [{"id": "yes", "type": "contains", "value": "yes"}]
        project.suite(target={"kind": "recorded"}, dataset=dataset, graders=graders)

    write("yes")
    project.run("--eval-save-baseline")
    write("no")
    worse = [each["case"] for each in project.run().suite["drift"]["was_and_now"]]
    assert len(worse) == 29
    assert "c0" not in worse


def test_a_rule_whose_only_case_is_skipped_says_so(project):
    dataset = cases(2)
    dataset[0] |= {"rules": ["brief"], "skip": "not yet"}
    target = {"kind": "prompt", "model": OPENAI, "prompt": "Be brief. {{ input }}"}
    project.suite(target=target, dataset=dataset, rules=[{"id": "brief", "text": "Be brief."}])
    project.run("--eval-html=r.html")
    assert "Every case that names it is skipped." in (project.path / "r.html").read_text()
