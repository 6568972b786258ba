import pytest

from evolution.core.scorers.scales import scale_of


@pytest.mark.parametrize(
    ("rubric", "scale"),
    [
        ("Rate 1-5.", (1, 5)),
        ("Grade it 1\u20135 stars", (1, 5)),
        ("Use a scale of one to five.", (1, 5)),
        ("Likert 1 to 5", (1, 5)),
        ("Helpfulness (1-5)", (1, 5)),
        ("Return an integer from 1 to 5 indicating quality.", (1, 5)),
        ("Rate the reply 1 to 5 considering tone", (1, 5)),
        ("5 - excellent; 4 - good; 1 - bad", (1, 5)),
        ("Rate with 1 being worst and 5 being best", (1, 5)),
        ("Puntúa de 1 a 5.", (1, 5)),
        ("请按1到5评分", (1, 5)),
        ("1. Terrible\n2. Bad\n3. Ok\n4. Good\n5. Excellent", (1, 5)),
        ("Rate whether it helps, from 1 to 5. It should have 1 to 10 words.", (1, 5)),
        ("How helpful is it, from 1 (not at all) to 5 (very)?", (1, 5)),
        ("Score it:\n- 1: off topic\n- 5: answers it all", (1, 5)),
        ("Give a percentage from 0% to 100%.", (0, 100)),
        ("How helpful is the reply, from 1 to 5?", (1, 5)),
        ("The reply is polite. 1 to 5, higher is better.", (1, 5)),
        ("Is it polite? Answer with an integer between 1 and 7.", (1, 7)),
        ("5 = fully resolves it; 3 = partly; 1 = not at all", (1, 5)),
        ("It decodes the key: 1 = north, 2 = south.", (0, 1)),
        ("It should reply with a number from 1 to 10.", (0, 1)),
        ("Is it helpful? Respond with 1, 2, 3, 4 or 5.", (1, 5)),
        ("Score out of 100", (0, 100)),
        ("Score: 1 (poor), 2 (fair), 3 (good), 4 (great)", (1, 4)),
        ("Score 0, 1 or 2.", (0, 2)),
        ("Assign a number between 1 and 10.", (1, 10)),
        ("On a scale of 1 to 10, how helpful is it?", (1, 10)),
        ("The reply gives the delivery time (1-3 days).", (0, 1)),
        ("The reply gives a number from 1 to 10.", (0, 1)),
        ("It should mention steps 1-3. Score 1 if so.", (0, 1)),
        ("Give full marks if it has 1-2 sentences.", (0, 1)),
        ("Score 0.0 to 1.0", (0, 1)),
        ("Note that opening hours are 9:00 to 17:00, 1 - 5 on Sundays.", (0, 1)),
        ("Score 1 if it passes, 0 otherwise. Under 50 words.", (0, 1)),
        ("Check: 1: polite, 2: short, 3: correct. Give 1 if all hold.", (0, 1)),
        ("Score 0.5 if it says 2 to 3, 1 if it says 1 to 3.", (0, 1)),
        ("The reply rates the film out of 10.", (0, 1)),
        ("Score it by these:\n1. Good grammar.\n2. Correct facts.", (0, 1)),
        ("It should give one or two options, and no more than one link.", (0, 1)),
    ],
)
def test_a_scale_is_told_from_other_numbers(rubric, scale):
    assert scale_of(rubric) == scale
