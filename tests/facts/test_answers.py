"""Each kind of key, with answers that are right, wrong and beyond code. The cases are model-labelled."""

import time

import pytest

from support.facts import symbolic
from support.facts.answers import check_answer, is_correct
from support.facts.claims import boxed, chosen_label
from support.facts.reading import read_completion
from support.records import Completion, Prompt
from support.reward.examples import tagged

GASES = {"A": "oxygen", "B": "carbon dioxide", "C": "nitrogen", "D": "helium"}


def case(question, key, right=(), wrong=(), unsure=(), **columns):
    expected = dict.fromkeys(right, True) | dict.fromkeys(wrong, False) | dict.fromkeys(unsure)
    return pytest.param(Prompt(prompt=question, answer=key, **columns), expected, id=ascii(key)[1:-1])


NUMBERS = [
    case(
        "A coat costs $60, plus 10% tax. What is the final price?",
        "66",
        right=["The final price is $66, including $6 of tax.", "The tax is $6, so she pays $66.", "Rs.66", "66USD",
               "The answer is 66. The tax was 6, and 60 + 6 = 66.", "The result is 6. Adding 60 gives 66.", "共66元",
               "With $6 of tax, the final price is $66.", "**Final price:** $66\n\nLet me know if you need more!",
               "60 + 5 = 65. Wait, that is wrong. 60 + 6 = 66.", "#### Step 1\nTax is 6.\n#### Step 2\nIt is 66."],
        wrong=["The final price is $72, including $66 of goods.", "60 oder 66", "65 o 66", "65或66", "65 или 66",
               "65 ou peut-être 66", "nicht 66", "66 dollars or more", "f(66)", "66i", "x - 66", "log 66", "66万",
               "60 + 6", "60 + 6^1", r"60 \text{ and } 66", "The answer is 66. Actually, 72.", "(65, 66)", "x ≠ 66",
               "The answer is 66.\n67", r"\boxed{66}. No, that is wrong.", "66 is wrong", "(6) (66)", "60 and 66"],
        unsure=["One coat is 66 while another costs 72", "3x + 9 = 66"],
    ),
    case("Wie viel kosten sie?", "1234.5", ["1.234,5", "1234,50 €", "Sie kosten 1 234,5 Euro."], ["12345", "1234"]),
    case("Wie viele sind es?", "1200", ["1.200", "1'200"], ["120", "1,2"], ["zwölfhundert"]),
    case("How many are there?", "120000", ["1,20,000", "1.2 lakh"], ["120.000"]),
    case("Combien font 9 divisé par 4 ?", "2,25", ["2.25", "9/4"], ["25,2", "2"]),
    case("Share 2 pies among 7.", "0.2857142857", ["2/7", "0.285714"], ["0.2857142858", "0.29", "3/7"]),
    case("What share is red?", "0.33", ["33%", ".33"], ["0.3", "0.34"], ["1/3"]),
    case("Add 0.1 and 0.2.", "0.30000000000000004", ["0.3"], ["0.31"]),
    case("How long is it?", "5 (metres)", ["5", "5 m", "It is 5 metres long."], ["5 cm", "6"], ["5 furlongs"]),
    case("Reduce 10/15 to lowest terms.", "2/3", [r"\frac{2}{3}"], ["10/15", "4/6", r"\frac{10}{15}"]),
    case("Write 0.45 as a percentage.", "45%", ["45", "45 percent"], ["0.45", "45/100"]),
    case("Write 35% as a decimal.", "0.35", [".35", "0.350"], ["35%"]),
    case("What is 91 divided by 7?", "13", ["91 / 7 = 13"], ["91/7"]),
    case("What is 3 to the power 4?", "81", ["3^4 = 81"], ["3^4", "3**4", "9^{9^{9^{9}}}"]),
    case("If x = 3 and y = 7, what is x + y?", "10", ["x + y = 10"], ["x + y"]),
    case("Add them in hex.", "0x1f", ["0x1F", "1f", "The sum is 0x1f."], ["0x2f", "0", "-0x1f", "0x1f or 0x20"]),
    case("Write it in hexadecimal.", "4ab", ["0x4AB"], ["4ba"]),
    case("Write 3 as four bits.", "0011", ["It is 0011."], ["11"]),
    case("When was the war?", "1914-1918", ["1914–1918"], ["1915-1919", "-4"]),
    case("How many?", "12", ["The answer is 12. It could be checked by adding 4."], ["It is 11. It is 12.", "six, 12"]),
    case("Which code?", "7k2p", ["It is 7K2P."], ["2p7k"]),
    case("Write 42 in base 8.", "52_8", ["52", "52_{8}", "52 (base 8)"], ["52_9", "42"]),
    case("How many?", "She has 5+4=<<5+4=9>>9.\n#### 9", ["9"], ["5"]),
    case("What angle?", r"30^\circ", [r"\boxed{30^\circ}", "30"], [r"\boxed{60^\circ}"]),
]  # fmt: skip
CHOICES = [
    case(
        "Which gas do plants take in?",
        "B",
        right=["The answer is (B). Option A is wrong because plants release it.", "B. Note that A is a trap.", "选B",
               "(B) carbon dioxide, which is not oxygen", "A is wrong, so B.", "Plants take in carbon dioxide.",
               "**(B) Carbon dioxide**\n\n* **Oxygen** is released.\n* Nitrogen comes from the soil.", "b",
               "(A) Oxygen is released.\n(B) Carbon dioxide is used.\n(C) Nitrogen is inert.\nSo it is (B).",
               "The correct option is B. Options A or C would not work.", "B, because oxygen is what they release",
               "A, C and D are wrong. B is right.", "The answer is B. A, C and D are incorrect.", "B (not A or C)",
               "The answer is B. Oxygen is released.",
               "The answer is B.\n\nExplanation:\nA) Oxygen: released.\nC) Nitrogen: unused."],
        wrong=["B. A is also correct.", "B or maybe C", "B/C", "B C", "B\nC", "B. C.", "The answer is B. Or C.",
               "B is not correct", "Anything but B", "(A) oxygen (B) carbon dioxide", "B oder C", "B或C", "B and C",
               "The answer is B. The answer is C.", "A. Note that B is a trap.", "The answer is not B.", "",
               "The answer is B. Actually, it is C.", "I am not sure.", "oxygen, carbon dioxide, nitrogen"],
        unsure=["Plants take in oxygen. They also use carbon dioxide.", "The gas that we breathe out"],
        choices=GASES,
    ),
    case("Solve it.", "B", ["x > 4", "So x>4."], ["x < 4", "x = 4"], choices=["x < 4", "x > 4", "x = 4"]),
    case("What is it?", "B", ["-5", "It is -5.", "3 - 8 = -5"], ["5", "It is 5.", "-50"], choices=["5", "-5", "3"]),
    case("Which type?", "A", ["A", "(A) B"], ["B", "AB"], choices=["B", "A", "AB"]),
    case("Which language?", "C", ["C#", "It is C#."], ["C++", "(A)"], choices=["Java", "C++", "C#"]),
    case("Which cross?", "B", ["Aa"], ["AA", "aa"], choices=["AA", "Aa", "aa"]),
    case("Which?", "C", ["Both A and B", "(C) Both A and B"], ["A", "ice"], choices=["ice", "rain", "Both A and B"]),
    case("Which?", "C", ["It is none of the above."], ["ice"], choices=["ice", "rain", "None of the above"]),
    case("Which is soft?\n(A) granite\n(B) chalk", "B", ["chalk", "(B) chalk"], ["granite", "(B) granite"]),
]  # fmt: skip
WORDS = [
    case(
        "Is a whale a fish?",
        "no",
        right=["No.", "No, it is a mammal.", "False", "The answer is no.", "No it is not", "That is not true.",
               "No, a true fish has gills or lungs.", "Whales breathe air, so no.", "**No**, whales have no gills."],
        wrong=["Yes No", "No Yes", "no/yes", "Yes. No.", "No, maybe yes", "Yes, it has no legs.", "No idea",
               "no yes no yes", "yes or no", "No\nYes", "Is a whale a fish?", "Maybe no", "No, yes it is"],
        unsure=["A whale is a mammal."],
    ),
    case(
        "What is the capital of Peru?",
        "Lima",
        right=["lima.", "Lima is the capital of Peru.", "The capital of Peru is **Lima**.", "Lima, Peru", "It's Lima",
               "Lima, not Cusco.", "Lima. It lies on the coast of the Pacific.", "What is the capital of Peru? Lima",
               "Cusco was the seat of the Incas. So the capital is Lima."],
        wrong=["Quito Lima Bogota Caracas", "Cusco. Lima.", "Lima. Cusco.", "Lima\nCusco", "Cusco, not Lima", "Cusco",
               "Lima or Cusco", "Lima oder Cusco", "Lima and Cusco", "Lima, Cusco, Quito", "Lima is not the capital.",
               "The capital is Lima. The capital is Cusco.", "Lima is wrong"],
        unsure=["Lima beans", "Lima (Cusco)", "Lima Cusco", "Cusco is far from Lima"],
    ),
    case("Which is heavier, a tiger or a lynx?", "tiger", ["The tiger is heavier than the lynx."],
         ["tiger lynx", "a tiger or a lynx", "The lynx."], ["The lynx is heavier than the tiger."]),
    case("Who wrote Emma?", "Jane Austen", ["Jane Austen wrote Emma.", "It was written by Jane Austen."], ["Dickens"],
         ["Austen"]),
    case("Which city?", "New York City", ["NYC", "It is Gotham."], ["York or NYC"], aliases=["NYC", "Gotham"]),
    case("Which is largest of Oslo, Rome and Bern?", "Rome", unsure=["Oslo Rome Bern"]),
    case("What is Chad's capital?", "Ndjamena", ["Ndjamena, Chad"]),
    case("Which state?", "Virginia", unsure=["West Virginia"]),
    case("Which country?", "Trinidad and Tobago", ["It is Trinidad and Tobago."], ["Jamaica"]),
    case("When did it open?", "June 9, 1987", ["9 June 1987", "1987-06-09"], ["June 19, 1987", "July 9, 1987"]),
    case("When does it leave?", "3:45 pm", ["3:45PM", "at 3:45 p.m."], ["3:45 am", "3:54 pm"]),
    case("Which language?", "C++", ["c++"], ["C#"]),
    case("Which element?", "Co", ["It is Co."], unsure=["CO"]),
    case("Write cat in upper case.", "CAT", ["It is CAT."], ["cat"]),
    case("Which sign fits?", "<", ["The answer is <"], [">"]),
    case("首都是哪里？", "北京", ["首都是北京。"], ["北京或上海", "不是北京"]),
]  # fmt: skip
SEVERAL = [
    case("Sort 9, 2, 14.", "2, 9, 14", ["2 9 14", "[2, 9, 14]", "The order is: 2, 9, and 14.", "2 < 9 < 14", "2,9,14"],
         ["14, 9, 2", "2, 9", "2, 9, 14, 9", "2, 9 or 14", "2 > 9 > 14"]),
    case("Sort these: cow ant bee", "ant bee cow", ["ant, bee, cow", "1. ant\n2. bee\n3. cow"], ["ant cow bee"]),
    case("Give the quotient and remainder.", "3, 2, 1", ["3, 2, 1."], ["3, 2, 0"], ["1, 2, 3"]),
    case("Find all roots.", "-2, 1/2", ["0.5 and -2", "x = -2 or x = 1/2", r"\{1/2, -2\}"],
         ["2, 1/2", "-2", "-2, 1/2, 3"]),
    case("What is the union?", r"\{1, 2, 3\}", ["{3, 2, 1}", "1, 2, 3"], ["{1, 2}", "(1, 2, 3)", "1, 1, 2"]),
    case("Name the primary colours.", "red, yellow, blue", ["Blue, red and yellow."], ["red, yellow, blue, green"]),
    case("Where do they meet?", "(1, -2)", ["x = 1, y = -2", "(1.0,-2)"], ["(-2, 1)", "[1, -2]", "x = -2, y = 1"]),
]  # fmt: skip
ALGEBRA = [
    case("Factor x^2 - 9.", "(x-3)(x+3)", ["(x + 3)*(x - 3)", "x^2 - 9 = (x+3)(x-3)"],
         ["x^2 - 9", "-9 + x^2", "x*x - 9", "(x-3)^2"]),
    case("Expand (x + 2)^2.", "x^2+4x+4", ["4 + 4x + x**2"], ["(x+2)^2", "(2+x)(2+x)"], ["x^2+2x+2x+4"]),
    case(r"Simplify $\sqrt{50}$.", r"5\sqrt{2}", ["5*sqrt(2)", "5√2"], [r"\sqrt{50}", "sqrt(50)", "5"], [r"50^{1/2}"]),
    case(r"Find $\sin(\pi/3)$.", r"\frac{\sqrt{3}}{2}", ["sqrt(3)/2"], [r"\sin(\pi/3)"], [r"\cos(\pi/6)"]),
    case("Integrate it.", r"\ln(2) + e^{3}", ["exp(3) + ln(2)"], ["exp(2) + ln(3)"]),
    case("What is the area?", "3R^2", ["3 R^{2}"], ["3r^2", "3R^2, 4R^2", "3R^2\n4R^2"]),
    case("Which root?", "i", ["It is i."], ["-i"]),
    case("Use a factorial.", "6!", ["It is 6!"], ["6", "7!"]),
    case("Solve 3x > 12.", "x > 4", ["4 < x", r"(4, \infty)", "x is greater than 4", "(4, inf)"],
         ["x < 4", "x >= 4", "x = 4", "4", "y > 4", "3x > 12", "3x - 12 > 0", "x > 4 or x < 4", "x > -4"]),
    case("Solve it.", r"x \le -1 \text{ or } x > 2", ["x > 2 or x <= -1", r"(-\infty, -1] U (2, \infty)"], ["x > 2"]),
    case("Solve it.", "(2, 7)", ["2 < x < 7", "x > 2 and x < 7"], ["2 <= x < 7"]),
    case("Where is it defined?", r"x \ne 7", ["x != 7", "x ≠ 7", "x is not equal to 7"], ["x = 7", "7", "x ≠ -7"]),
    case("Solve 2x = 10.", "x = 5", ["5", "x=5.0", "So x = 10/2 = 5."], ["y = 5", "2x = 10", "x = -5", "x < 5"]),
    case("Which line?", "2x + 3y = 6", ["4x + 6y - 12 = 0"], ["2x - 3y = 6", "6", "2x + 3y < 6"]),
]  # fmt: skip

MEASURES = [
    case("It was 4°C and dropped 11 degrees. What is it now?", "-7°C",
         ["−7 °C", "-7", "-7 degrees", "minus seven degrees Celsius", "7 degrees below zero", r"-7^\circ\text{C}"],
         ["-7°F", "-7 degrees Fahrenheit", "-7 F", "-7 kelvin", "7°C"]),
    case("How warm is it?", "20 °C", ["20°C", "20 ℃"], ["20 °F", "20 degrees below zero", "20%"]),
    case("How much change does she get?", "$7.25",
         ["7.25 dollars", "7.25", "$7.25$", r"$\$7.25$", "7.25 USD", "$20 - $12.75 = $7.25", "She gets $7.25 back."],
         ["7.25 cents", "€7.25", "7,25 €", "£7.25", "7.25 euros", "7.25¢", "EUR 7.25", "7.25%",
          "7 dollars and 20 cents"],
         ["7 dollars and 25 cents", "seven dollars and twenty-five cents"]),
    case("What does it cost?", "50 cents", ["50¢", "$50$ cents"], ["$50"]),
    case("What does it cost?", "£5", ["5 pounds", "It costs £5 for 5 hours."], ["$5"]),
    case("How long does it take?", "30 minutes", ["30 min", r"$30 \text{ minutes}$", "30 minutes (half an hour)"],
         ["30 hours", "$30", "30 minutes or 2 hours", "30 or 40 minutes", "Under 0.5 hours"],
         ["The tank will be empty after 30 minutes, or 0.5 hours.", "0.5 hours"]),
    case("How fast?", "60 km/h", ["60 kilometres per hour", "60 kph"], ["60 km/s", "60 mph"], ["60 km"]),
    case("What is the area?", "5 cm^2", ["5 cm²", "5 square centimetres"], ["5 cm^3", "5 cm", "5 square feet"]),
    case("A price rose from 80 to 92. By what percent did it rise?", "15%",
         ["It went up by 15%.", "The price went up by 12, which is a 15% increase over the original 80."],
         ["It fell by 15%.", "a 15% decrease", "It is down 15%.", "$15", "It rose by 12%, which is not 15%."],
         ["It is 15% lower.", "It rose by 12%, which is 15% of 80."]),
    case("How much did he lose?", "20", ["He lost $20."], ["He made a profit of $20."]),
    case("It went from 100 to 85. What is the percent change?", "-15%", wrong=["It rose by 15%."],
         unsure=["It fell by 15%."]),
    case("It went from 100 to 115. What is the percent change?", "15%", unsure=["It fell by 15%."]),
    case("What is 5/6 - 1/4?", "7/12",
         ["We get 10/12 - 3/12, which leaves 7/12.", "seven twelfths", "It is 14/24, which simplifies to 7/12."],
         ["five twelfths", "We get 10/12 - 3/12, which leaves 5/12.", "10/12 - 3/12, which is not 7/12"]),
    case("Add them.", "5/6", ["five sixths"], unsure=["Adding 3/6 and 2/6 gives 5/6."]),
    case("How long?", "135 minutes", wrong=["135 minutes or 135 hours", "2 hours or 15 minutes"],
         unsure=["135 minutes, or 2 hours 15 minutes"]),
    case("How many hours does it take?", "18", ["18 hours"], unsure=["18 minutes"]),
    case("How hot?", "300 K", ["300", "300 kelvin"], ["300 °C"]),
    case("What is the increase?", "20%", wrong=["10%, or 20%"], unsure=["An increase of 10, or 20%."]),
    case("What share?", "7/24", ["seven twenty-fourths"], ["seven fourths"]),
]  # fmt: skip
PROSE = [
    case("Is 221 prime?", "no", ["Nope", "Nah, it is 13 * 17."], ["Yep.", "Yeah, nope"]),
    case("Who wrote Adventures of Huckleberry Finn?", "Mark Twain",
         ["*Adventures of Huckleberry Finn* was written by **Mark Twain** and published in 1884.",
          "It was written by Mark Twain in 1884.", "It was written in 1884 by Mark Twain.",
          "Mark Twain (Samuel Clemens)", "Samuel Clemens, better known as Mark Twain, wrote it."],
         ["Mark Twain and Charles Dickens", "Mark Twain and Bret Harte in 1884", "Mark Twain (Samuel Clemens) or Poe"],
         ["Mark Twain (Bret Harte)", "Mark Twain was born in 1835.", "It was copied by Mark Twain in 1884."],
         aliases=["Samuel Clemens"]),
    case("What is the largest city in Turkey?", "Istanbul",
         ["The largest city in Turkey is Istanbul, although Ankara is the capital."],
         ["Istanbul, but it is not the largest.", "It is Istanbul, although maybe Ankara."],
         ["The largest city is Istanbul, although Ankara is the biggest.", "Istanbul, although some say Ankara.",
          "Ankara is the largest, although Istanbul is the oldest.", "It is Istanbul, though it is not the capital."]),
    case("What is the capital of Australia?", "Canberra",
         ["The capital is Canberra, while Sydney is the largest city."],
         unsure=["The capital is Canberra, but Sydney is the real capital."]),
    case("Solve x^2 + 2x - 15 = 0.", "3, -5",
         ["Factoring gives (x + 5)(x - 3) = 0, so the solutions are **x = -5** and **x = 3**.",
          "(x + 5)(x - 3) = 0. Therefore, x = -5 or x = 3."],
         ["(x - 5)(x + 3) = 0, so x = 5 or x = -3.", "(x + 5)(x - 3) = 0, so x = 3.", "The roots are 3, -5 and 4."],
         ["Factoring leads us to 3 and -5 as its roots."]),
    case("Sort in ascending order: 14, -3, 8, 0.5", "-3, 0.5, 8, 14",
         ["Here are the numbers in ascending order:\n\n1. -3\n2. 0.5\n3. 8\n4. 14",
          "Sure, here it is:\n- -3\n- 0.5\n- 8\n- 14"],
         ["Here are the numbers in ascending order:\n\n1. 0.5\n2. -3\n3. 8\n4. 14"],
         ["-3, 0.5, 8, 14\n\nLet me know if that helps!"]),
    case("For which x is (x-2)(x-6) negative? Give an interval.", "(2, 6)", ["x ∈ (2, 6)", "2 < x < 6", r"x \in (2,6)"],
         ["x = 2, 6", "2 and 6", "2, 6", "[2, 6]", "x ∈ [2, 6)", "between 2 and 7"],
         ["between 2 and 6", "It is negative on the interval (2, 6)."]),
    case("Solve x^2 + 12 < 8x.", "(2, 6)", ["2 < x < 6"], ["2, 6"]),
    case("At which point do they meet?", "(2, 6)", ["x = 2, y = 6", "2, 6"], ["2 < x < 6"], ["x = 2, 6", "2 and 6"]),
]  # fmt: skip


@pytest.mark.parametrize(("prompt", "expected"), NUMBERS + CHOICES + WORDS + SEVERAL + ALGEBRA + MEASURES + PROSE)
def test_verdicts(prompt, expected):
    found = {text: check_answer(text, prompt) for text in expected}
    assert {text: verdict for text, verdict in found.items() if verdict is not expected[text]} == {}
    assert is_correct(prompt.answer, prompt)
    assert not is_correct(prompt.prompt, prompt)


def test_unsure_is_not_correct_and_a_verdict_overrides_both():
    prompt, completion = Prompt(prompt="Who?", answer="Jane Austen"), Completion(text=tagged("She did.", "Austen"))
    read = [read_completion(prompt, completion, verdict).facts for verdict in (None, True, False)]
    assert [(facts.correct, facts.unsure) for facts in read] == [(False, True), (True, False), (False, False)]


@pytest.mark.parametrize("verdict", [True, False])
def test_a_verdict_needs_no_key(verdict):
    prompt = Prompt(prompt="Use 3, 5 and 7 once each to make 8.")
    facts = read_completion(prompt, Completion(text=tagged("3 * 5 = 15. 15 - 7 = 8.", "3*5-7")), verdict).facts
    assert (facts.correct, facts.unsure, facts.work) == (verdict, False, "unchecked")
    assert facts.attempted
    assert facts.answered


def test_boxes():
    text = r"\boxed{\frac{1}{2}}, $\boxed 2$, \fbox{a}, \boxed{\{1\}} and \boxed{3"
    assert [box.content for box in boxed(text)] == [r"\frac{1}{2}", "2", "a", r"\{1\}"]


def test_a_key_names_an_option_by_its_label_its_text_or_both():
    keys = ["B", "(b)", "Carbon dioxide.", "B. carbon dioxide", "B. oxygen", "A, B", "argon", ""]
    assert [chosen_label(key, GASES) for key in keys] == ["B"] * 4 + [None] * 4


def test_a_tower_of_powers_costs_one_time_limit():
    prompt = Prompt(prompt="?", answer=r"\sqrt{2}")
    assert is_correct(r"\frac{2}{\sqrt{2}}", prompt)
    began = time.perf_counter()
    assert check_answer("8^{8^{8^{8^{8}}}}", prompt) is not True
    assert is_correct(r"\frac{\sqrt{8}}{2}", prompt)
    # By the clock, on a machine that may be busy.
    assert time.perf_counter() - began < 5 * symbolic.CPU_SECONDS
