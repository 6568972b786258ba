"""A page stays small whatever its texts, and leads to the whole of each."""

import html
import re

from evolution.workflows.traffic.erasure import erase_session
from tests.support.crawling import crawl
from tests.support.quiz import problems
from tests.support.scenarios import finish, propose
from tests.support.traffic import report

LONG = "word " * 6000 + "THE END"


def links_to_whole_texts(page):
    return [html.unescape(link) for link in re.findall(r'href="([^"#]*whole=[^"#]*)', page)]


def test_a_session_of_long_texts_is_small_and_each_text_can_be_read_whole(scenario, pages, admin):
    chat = [{"role": "user", "content": "Hello."}] * 100 + [{"role": "user", "content": LONG}]
    texts = {"input": LONG, "output": LONG, "feedback": LONG, "variables": {"a": LONG}, "transcript": chat}
    texts["issues"] = ["An issue."] * 3000 + ["THE END"]
    assert report(scenario, *({"session": "s", "iteration": n} | texts for n in range(1, 6))).accepted == 5
    client, session = pages(admin), scenario.sessions.get()
    page = client.get(session.get_absolute_url()).text
    links = links_to_whole_texts(page)
    assert len(page) < 400_000
    assert (len(set(links)), page.count("THE END")) == (5 * 4, 0)
    for link in [*links[1:4], links[-1]]:
        assert client.get(link).text.count("THE END") == 1

    assert client.get(links[0]).text.count("THE END") == 2

    erase_session(actor=admin, session=session, reason="Asked to.")
    assert "THE END" not in client.get(links[1]).text


def test_no_page_repeats_long_problems_or_outputs(apply, quiz, pages, viewer):
    quiz.answer = lambda prompt, question: LONG
    tasks = [{"input": f"{each['input']} {LONG}", "expected": LONG} for each in problems("validation", 2)]
    scenario = apply(evolution={"tasks": tasks, "test": []}).scenario
    finish(propose(scenario).evidence_run)
    found = crawl(pages(viewer))
    assert [address for address, page in found.items() if LONG[:25_000] in page and "whole=" not in address] == []
    assert any(LONG in page for page in found.values())
