import json

from django.core.files.uploadedfile import SimpleUploadedFile

from evolution.formats.scenarios.archives import ArchiveFile
from evolution.models import SYSTEM, Rating, Trace
from evolution.queries.scenarios.exports import archive_of
from evolution.workflows.ratings.imports import import_ratings
from evolution.workflows.ratings.ratings import rate
from evolution.workflows.search.imports import import_run
from tests.support.scenarios import finish, propose
from tests.support.traffic import report


def test_the_api_stores_each_good_rating_redacted_and_leaves_the_outcome(apply, api, rater, viewer):
    scenario = apply(traces={"redact": "email"}).scenario
    report(scenario, *({"session": "a", "iteration": n, "trace_id": f"t{n}", "passed": False} for n in (1, 2)))
    ratings = [
        {"session": "a", "passed": True, "comment": "Write to jo@example.com\0", "random": True},
        {"trace_id": "t1", "score": 0.25},
        {"session": "b", "passed": True},
        {"evaluation": 1, "passed": True},
        {"session": "a", "passed": True, "rater": "viewer"},
        "pass",
    ]
    first, again = (api(rater, "scenarios/quiz/ratings", {"ratings": ratings}).json() for _ in range(2))
    assert (first["accepted"], [each["index"] for each in first["rejected"]]) == (2, [2, 3, 4, 5])
    assert (again["accepted"], again["duplicates"]) == (0, 2)
    (listed,) = api(viewer, "scenarios/quiz/ratings?random=true").json()["ratings"]
    assert (listed["rater"], listed["iteration"], listed["comment"]) == ("rater", 2, "Write to [email]\ufffd")
    assert not Trace.objects.filter(passed=True).exists()


def test_an_export_imports_as_it_was(scenario, served, rater, reviewer, command, tmp_path):
    trace = served(scenario, "Hello?", session="-1")
    rate(actor=rater, output=trace, passed=False, is_random=True)
    rate(actor=rater, output=trace, passed=True, comment="=1+1,\n“so”", is_revealed=True)
    rate(actor=reviewer, output=trace, score=0.125, expected="- ants", is_simulated=True)
    fields = ("rater", "passed", "score", "comment", "expected", "is_random", "is_simulated", "blind_passed")
    before = list(Rating.objects.values_list(*fields))
    (path := tmp_path / "ratings.csv").write_text(command("export_ratings", "quiz"), newline="")
    assert '"=1+1' not in path.read_text()
    assert "0 new or changed ratings. 2 had been" in command("import_ratings", "quiz", path)
    Rating.objects.all().delete()
    assert json.loads(command("import_ratings", "quiz", path, "--random", "--json"))["accepted"] == 2
    assert list(Rating.objects.values_list(*fields)) == before


def test_a_file_cannot_speak_for_others_or_overwrite_its_own_rows(scenario, served, rater):
    served(scenario, "Hello?", session="a")
    file = SimpleUploadedFile("r.csv", b"session,passed,rater\na,yes,\na,no,\na,no,admin\n")
    imported = import_ratings(actor=rater, scenario=scenario, sources=[file], is_random=True)
    assert [row.cause[:14] for row in imported.bad_rows] == ["An earlier row", "It is another "]
    assert list(Rating.objects.values_list("rater", "passed", "is_random")) == [("rater", True, True)]


def test_an_archive_carries_the_ratings_of_its_evaluations_and_never_doubles_them(apply, scenario, rater):
    def ratings(scenario):
        fields = ("evaluation__problem__input", "rater", "passed", "comment", "is_random", "blind_passed")
        return list(scenario.ratings.values_list(*fields))

    output = finish(propose(scenario).evidence_run).evaluations.last()
    assert not any(each.ratings for each in archive_of(scenario).evaluations)
    rate(actor=rater, output=output, passed=False, is_random=True)
    rate(actor=rater, output=output, passed=True, comment="Fine after all.", is_revealed=True)
    archive, before = ArchiveFile.model_validate_json(archive_of(scenario).model_dump_json()), ratings(scenario)
    for each in (scenario, apply(name="copy").scenario):
        import_run(actor=SYSTEM, scenario=each, archive=archive, source="quiz.json")
        assert ratings(each) == before


def test_a_rating_sent_again_keeps_the_texts_that_it_leaves_out(scenario, api, rater):
    report(scenario, {"session": "one", "input": "Hello", "output": "Hi"})

    def send(**fields):
        api(rater, "scenarios/quiz/ratings", {"ratings": [{"session": "one"} | fields]})
        return Rating.objects.values_list("passed", "comment", "expected").get()

    send(passed=False, comment="Too curt.", expected="Good morning")
    assert send(passed=True) == (True, "Too curt.", "Good morning")
    assert send(passed=True, comment="") == (True, "", "Good morning")
