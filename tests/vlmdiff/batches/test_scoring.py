import pytest

from vlmdiff.batches.reports.intervals import paired_test
from vlmdiff.batches.scoring import Match, anls, match, overlap
from vlmdiff.diff.boxes import Box

CASES = {
    "A": (
        ["(A)", "A. square", "The answer is A.", "**A**", "答案是A", "Not B, so A.", "A is right", "(a)"],
        [
            "B. It is a circle.",
            "A circle.",
            "B. A circle",
            "A or B",
            "It is not A.",
            "A. no\nB. yes",
            "A-frame",
        ],
    ),
    "B": (
        ["A circle, so B", "A. is wrong. Answer: B", r"\boxed{B}", "I think B"],
        ["Both", "The answer is C, not B"],
    ),
    "(A)": (
        [
            "The answer is A because it is red.",
            "Option A shows a cat",
            "Answer: A because it is",
            "The answer is a.",
        ],
        [
            "The answer is A or B",
            "Answer: A, C",
            "Answer A is wrong. B is correct",
            "Answer: A circle",
            "The answer is a cat",
        ],
    ),
    "B.": (
        ["The correct option is B. Vitamin C", "the answer is b", "Answer: B, A square has corners"],
        ["Answer: B/C"],
    ),
    "A,C": (["Answer: A, C", "C and A"], ["A", "Answer: A, B, C"]),
    "true": (["It is not false"], ["That isn't true", "True or false, who knows"]),
    "false": (["It is not true."], ["It is not false", "I have no information on that"]),
    "5": (
        [
            "There are 5 people: 2 men and 3 women.",
            "2 + 3 = 5",
            "Not 4 but 5",
            "In 2019 it was $5.",
            "5. I counted 2 rows.",
        ],
        [
            "It is not 5.",
            "3 cats and 5 dogs; so the answer is 3",
            "twenty-five",
            "\u22125",
            "-$5",
            ".5",
            "5-6",
            "5 or 6",
        ],
    ),
    "7": (["1. First count.\n2. Then add.\nTotal: 7"], ["Step 7: add.\nStep 8: it is 2"]),
    "1": (["One cat"], ["one hundred", "No one is there", "The one on the left"]),
    "0.5": ([".5"], ["5"]),
    "1200": (["In 2019, 1,200 units", "one thousand two hundred"], ["1,200,000"]),
    "是": (
        ["是的，这是正方形。", "对，是的", "Yes."],
        ["不是", "不是，这是圆形。", "无法确定是否如此", "这不是正方形", "图中有圆形", "这是圆形"],
    ),
    "有": (["有一只猫", "图中有猫"], ["没有", "图中没有猫"]),
    "不是": (["不，这是圆形", "否"], ["是的"]),
    "yes": (["Yes, and there is no doubt."], ["No. Yes would be wrong.", "Eyes", "I cannot say yes or no"]),
    "No": (["No, it is not.", "There is no cat."], ["Yes, no doubt", "I have no idea", "Nothing"]),
    "红色": (["这个方块是红色的。"], ["不是红色，是蓝色"]),
    "red": (["Not blue but red"], ["It is not red.", "It isn't red"]),
    "20.0": (["21", "about 19.1"], ["21.1", "19.5 or 30"]),
    "2019": (["In 2019."], ["2020"]),
    "1000": (["1,000 people"], ["1,000,000"]),
    "3": (["Three corners"], ["13", "two or three"]),
    "007": (["Agent 007"], ["7"]),
    "[0, 0, 100, 100]": (["(0,0),(100,50)"], ["[0, 0, 100, 49]", "[0,0,100,100] [5,5,9,9]", "none"]),
}


@pytest.mark.parametrize("expected", CASES)
def test_each_rule_credits_the_right_answers_and_no_others(expected):
    right, wrong = CASES[expected]
    assert [answer for answer in (*right, *wrong) if match(answer, expected)] == right


def test_any_accepted_answer_counts():
    found = [match(answer, "circle", "disc") for answer in ("Disc.", "It is a disc", "square")]
    assert found == [Match.EXACT, Match.CONTAINS, Match.WRONG]
    assert [bool(match(answer, "B", "dog")) for answer in ("B", "A dog.", "A. A cat, like a dog")] == [
        True,
        True,
        False,
    ]


def test_overlap_is_intersection_over_union():
    assert overlap(Box(0, 0, 2, 2), Box(1, 1, 3, 3)) == pytest.approx(1 / 7)
    assert overlap(Box(0, 0, 1, 1), Box(2, 2, 3, 3)) == 0


def test_the_paired_test_is_the_two_sided_binomial_on_the_cases_that_moved():
    assert [paired_test(0, 6), paired_test(1, 4), paired_test(0, 0)] == pytest.approx([2 / 64, 12 / 32, 1])


@pytest.mark.parametrize(
    ("answer", "accepted", "score"),
    [
        ("Coca Cola", ["Coca Cola", "Coca Cola Company"], 1),
        ("The Coca", ["Coca Cola", "Coca Cola Company"], 0),
        ("CocaCola", ["Coca Cola", "Coca Cola Company"], 8 / 9),
        ("Coca cola", ["Coca Cola", "Coca Cola Company"], 1),
        ("Cola", ["Coca Cola", "Coca Cola Company"], 0),
        ("Cat", ["Coca Cola", "Coca Cola Company"], 0),
    ],
)
def test_anls_is_one_less_the_distance_to_the_nearest_answer_and_zero_from_a_half(answer, accepted, score):
    assert anls(answer, *accepted) == pytest.approx(score)
    assert (anls("abcd", "abxy"), anls("", "")) == (0, 1)
