"""What the readers find reaches templates, graders and the warnings of a run."""

from pytest_stageflow.cli import main


def test_a_suite_may_spell_a_heading_in_any_case(project, server):
    project.write("t.csv", "FIRSTNAME,Expected.Reply\nAda,Ada\n")
    target = {"kind": "prompt", "model": "openai/gpt-4o", "prompt": "{{ firstName }}"}
    graders = [{"type": "label", "expected": "expected.Reply"}]
    project.suite(target=target, dataset="t.csv", graders=graders)
    assert project.run().outcomes == {"passed": 1}


def test_the_guess_is_a_warning_once_however_many_variants(project):
    project.write("t.csv", "Notes of May\nquestion,city\nWhy,Lima\nHow,Oslo\n")
    project.suite(dataset="t.csv", variants={"a": {}, "b": {}})
    words = project.run("--collect-only").words
    assert words.count('t.csv:2: SuiteWarning: ["question", "city"] is taken as the header') == 1


def test_a_comma_that_cuts_an_inline_case_short_is_a_warning(project):
    path = project.suite(dataset="HERE")
    path.write_text(path.read_text().replace("HERE", "[{input: {q: question, and more}}]"))
    assert 'a comma cuts this text short, and makes "and more" a key' in project.run().words


def test_each_file_that_is_not_unicode_gets_one_warning(project):
    (project.path / "t.csv").write_bytes("id,q\na,Café\n".encode("cp1252"))
    (project.path / "p.md").write_bytes("Réponds: {{ q }}".encode("cp1252"))
    target = {"kind": "prompt", "model": "openai/gpt-4o", "prompt": {"file": "p.md"}}
    project.suite(target=target, dataset="t.csv", variants={"a": {}, "b": {}})
    words = project.run("--collect-only").words
    warning = "SuiteWarning: the file is not Unicode, and was read as"
    assert [words.count(f"{place}: {warning}") for place in ("t.csv:2", "p.md:1")] == [1, 1]


def test_a_command_warns_of_a_file_that_is_not_unicode(tmp_path, capsys):
    (tmp_path / "results.json").write_bytes('{"name": "Café"}'.encode("cp1252"))
    main(["report", str(tmp_path / "results.json")])
    assert capsys.readouterr().err.count("was read as") == 1
