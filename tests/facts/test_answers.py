"""Each kind of gold answer, with answers that are right, wrong and beyond code. The cases are model-labelled."""

import pytest

from support.facts.answers import check_answer, is_correct
from support.facts.claims import boxed, chosen_label
from support.facts.layout import tagged
from support.facts.reading import read_completion
from support.records import Completion, Prompt

GASES = {"A": "oxygen", "B": "carbon dioxide", "C": "nitrogen", "D": "helium"}


def case(question, gold, right=(), wrong=(), unsure=(), **columns):
    expected = dict.fromkeys(right, True) | dict.fromkeys(wrong, False) | dict.fromkeys(unsure)
    return pytest.param(Prompt(prompt=question, answer=gold, **columns), expected, id=ascii(gold)[1:-1])


NUMBERS = [
    case("A coat costs $60, plus 10% tax. What is the final price?", "66", right=["Rs.66", "66USD"], wrong=["65 o 66",
         "f(66)", "66i", "x - 66", "log 66", "66万", "60 + 6", "60 + 6^1", r"60 \text{ and } 66", "(65, 66)",
         "The answer is 66.\n67",  "(6) (66)", "60 and 66"],
         unsure=["The final price is $66, including $6 of tax.", "The tax is $6, so she pays $66.",
         "The answer is 66. The tax was 6, and 60 + 6 = 66.", "The final price is $72, including $66 of goods.",
         "60 oder 66", "65或66", "65 или 66", "65 ou peut-être 66", "nicht 66", "66 dollars or more",
         "The answer is 66. Actually, 72.", "x ≠ 66", "66 is wrong"]),
    case("Wie viel kosten sie?", "1234.5", right=["1.234,5", "1234,50 €", "Sie kosten 1 234,5 Euro."], wrong=["12345",
         "1234"]),
    case("Wie viele sind es?", "1200", right=["1'200"], wrong=["120", "1,2"], unsure=["1.200", "zwölfhundert"]),
    case("How many are there?", "120000", right=["1,20,000", "1.2 lakh"], unsure=["120.000"]),
    case("Combien font 9 divisé par 4 ?", "2,25", right=["2.25", "9/4"], wrong=["2"], unsure=["25,2"]),
    case("Share 2 pies among 7.", "0.2857142857", right=["2/7", "0.285714"], wrong=["0.2857142858", "0.29", "3/7"]),
    case("What share is red?", "0.33", right=["33%", ".33"], wrong=["0.3", "0.34"], unsure=["1/3"]),
    case("Add 0.1 and 0.2.", "0.30000000000000004", right=["0.3"], wrong=["0.31"]),
    case("How long is it?", "5 (metres)", right=["5", "It is 5 metres long."], wrong=["6"], unsure=["5 m", "5 cm",
         "5 furlongs"]),
    case("Reduce 10/15 to lowest terms.", "2/3", right=[r"\frac{2}{3}"], wrong=["10/15", r"\frac{10}{15}"],
         unsure=["4/6"]),
    case("Write 0.45 as a percentage.", "45%", right=["45", "45 percent"], wrong=["0.45"], unsure=["45/100"]),
    case("Write 35% as a decimal.", "0.35", right=[".35", "0.350"], wrong=["35%"]),
    case("What is 91 divided by 7?", "13", right=["91 / 7 = 13"], wrong=["91/7"]),
    case("What is 3 to the power 4?", "81", right=["3^4 = 81"], unsure=["3^4", "3**4", "9^{9^{9^{9}}}"]),
    case("If x = 3 and y = 7, what is x + y?", "10", right=["x + y = 10"], wrong=["x + y"]),
    case("Add them in hex.", "0x1f", right=["0x1F"], unsure=["1f", "The sum is 0x1f.", "0x2f", "0", "-0x1f",
         "0x1f or 0x20"]),
    case("Write it in hexadecimal.", "4ab", unsure=["0x4AB", "4ba"]),
    case("Write 3 as four bits.", "0011", unsure=["It is 0011.", "11"]),
    case("When was the war?", "1914-1918", right=["1914–1918"], unsure=["1915-1919", "-4"]),
    case("How many?", "12", wrong=["six, 12"], unsure=["The answer is 12. It could be checked by adding 4.",
         "It is 11. It is 12."]),
    case("Which code?", "7k2p", unsure=["It is 7K2P.", "2p7k"]),
    case("Write 42 in base 8.", "52_8", right=["52", "52_{8}"], unsure=["52 (base 8)", "52_9", "42"]),
    case("How many?", "She has 5+4=<<5+4=9>>9.\n#### 9", right=["9"], wrong=["5"]),
    case("What angle?", r"30^\circ", right=[r"\boxed{30^\circ}", "30"], wrong=[r"\boxed{60^\circ}"]),
    case("How much?", "42", right=["42", "$42.00", "**42**", "forty-two", "42 km", "x = 42", "6 * 7 = 42",
         r"\boxed{42}", "84/2", "４２", "42 m", "Step 1 gives 40, so the answer is 42.", "Total: 42",
         "42 cm^2", "42.0"],
         wrong=["41", "-42", "42 or 43", "43 or 42", "41, 42", "41 42", "41\n42", "42 million", "4.2", "142", "42x",
         "40 + 2", "41-42", r"\boxed{41} or \boxed{42}",  "", "42!", "1/42", "42^2",
         "x = 41 or x = 42", "41 apples, 42 apples", r"\sqrt{42}", "forty-one or 42", "41; 42"],
         unsure=["It is 42, not 24.", "After 3 days there are 42 left.", "The answer is 42. I checked it twice.",
         "not 42", "at least 42", "between 41 and 42", "41 to 42", "The answer is 42. Or maybe 43.", "42 is wrong",
         "It isn't 42.", "42 or more", "The answer is 41. The answer is 42."]),
    case("How much?", "18", wrong=["18M"], unsure=["She makes $18 by selling 9 eggs.", "It is 18, which is 9 times 2.",
         "over 18", "anything but 18"]),
    case("How much?", "2.5", right=["2 and a half", "2½"], wrong=["2"]),
    case("How much?", "3 hours", right=["3", "3 hours"], unsure=["3 minutes"]),
    case("How much?", "3:4", right=["3 : 4"], unsure=["4:3"]),
    case("How much?", "5000000", right=["5 million", "five million", "5,000,000", "5e6", r"5 \times 10^{6}"],
         wrong=["5", "5,000"]),
    case("How much?", "-3", right=["-3", "−3", "negative three", "-$3"], wrong=["3", "5-3"],
         unsure=["It falls to -3 degrees."]),
    case("How much?", r"\frac{2}{3}", right=["2/3", "two thirds", r"0.\overline{6}", "0.6666667", r"\dfrac{4}{6}"],
         wrong=["0.67", "3/2"]),
    case("How much?", "007", right=["007"], unsure=["700"]),
]  # fmt: skip
MEASURES = [
    case("It was 4°C and dropped 11 degrees. What is it now?", "-7°C", right=["−7 °C", "-7", r"-7^\circ\text{C}"],
         wrong=["7°C"], unsure=["-7 degrees", "minus seven degrees Celsius", "7 degrees below zero", "-7°F",
         "-7 degrees Fahrenheit", "-7 F", "-7 kelvin"]),
    case("How warm is it?", "20 °C", right=["20°C", "20 ℃"], unsure=["20 °F", "20 degrees below zero", "20%"]),
    case("How much change does she get?", "$7.25", right=["7.25 dollars", "7.25", "$7.25$", r"$\$7.25$",
         "$20 - $12.75 = $7.25"], unsure=["7.25 USD", "She gets $7.25 back.", "7.25 cents", "€7.25", "7,25 €", "£7.25",
         "7.25 euros", "7.25¢", "EUR 7.25", "7.25%", "7 dollars and 20 cents"]),
    case("What does it cost?", "50 cents", right=["50¢", "$50$ cents"], unsure=["$50"]),
    case("What does it cost?", "£5", right=["5 pounds"], unsure=["It costs £5 for 5 hours.", "$5"]),
    case("How long does it take?", "30 minutes", right=["30 min", r"$30 \text{ minutes}$"], wrong=["30 or 40 minutes"],
         unsure=["30 minutes (half an hour)", "30 hours", "$30", "30 minutes or 2 hours", "Under 0.5 hours"]),
    case("How fast?", "60 km/h", unsure=["60 kilometres per hour", "60 kph", "60 km/s", "60 mph"]),
    case("What is the area?", "5 cm^2", right=["5 cm²"], unsure=["5 square centimetres", "5 cm^3", "5 cm",
         "5 square feet"]),
    case("A price rose from 80 to 92. By what percent did it rise?", "15%", unsure=["It went up by 15%.",
         "The price went up by 12, which is a 15% increase over the original 80.", "It fell by 15%.",
         "It is down 15%.", "$15", "It rose by 12%, which is not 15%."]),
    case("How much did he lose?", "20", unsure=["He lost $20.", "He made a profit of $20."]),
    case("It went from 100 to 85. What is the percent change?", "-15%", unsure=["It rose by 15%.", "It fell by 15%."]),
    case("It went from 100 to 115. What is the percent change?", "15%", unsure=["It fell by 15%."]),
    case("What is 5/6 - 1/4?", "7/12", right=["seven twelfths"], wrong=["five twelfths",
         "We get 10/12 - 3/12, which leaves 5/12."], unsure=["We get 10/12 - 3/12, which leaves 7/12.",
         "It is 14/24, which simplifies to 7/12.", "10/12 - 3/12, which is not 7/12"]),
    case("Add them.", "5/6", right=["five sixths"], unsure=["Adding 3/6 and 2/6 gives 5/6."]),
    case("How long?", "135 minutes", wrong=["2 hours or 15 minutes"], unsure=["135 minutes or 135 hours",
         "135 minutes, or 2 hours 15 minutes"]),
    case("How many hours does it take?", "18", right=["18 hours"]),
    case("How hot?", "300 K", right=["300"], unsure=["300 kelvin", "300 °C"]),
    case("What is the increase?", "20%", wrong=["10%, or 20%"], unsure=["An increase of 10, or 20%."]),
    case("What share?", "7/24", wrong=["seven fourths"]),
]  # fmt: skip
CHOICES = [
    case("Which gas do plants take in?", "B", right=["b"], wrong=["B/C", "B\nC", "B and C", "",
         "oxygen, carbon dioxide, nitrogen"],
         unsure=["The answer is (B). Option A is wrong because plants release it.", "B. Note that A is a trap.", "选B",
         "B. A is also correct.", "B or maybe C", "B C", "B. C.", "The answer is B. Or C.", "B is not correct",
         "Anything but B", "(A) oxygen (B) carbon dioxide", "B oder C", "B或C", "The answer is B. The answer is C.",
         "A. Note that B is a trap.", "The answer is not B.", "The answer is B. Actually, it is C.", "I am not sure."],
         choices=GASES),
    case("Solve it.", "B", right=["x > 4"], wrong=["x < 4", "x = 4"], unsure=["So x>4."],
         choices=["x < 4", "x > 4", "x = 4"]),
    case("What is it?", "B", right=["-5"], wrong=["5", "It is 5."], unsure=["It is -5.", "3 - 8 = -5", "-50"],
         choices=["5", "-5", "3"]),
    case("Which type?", "A", right=["A", "(A) B"], wrong=["B", "AB"], choices=["B", "A", "AB"]),
    case("Which language?", "C", right=["C#"], wrong=["C++", "(A)"], unsure=["It is C#."],
         choices=["Java", "C++", "C#"]),
    case("Which cross?", "B", right=["Aa"], wrong=["AA", "aa"], choices=["AA", "Aa", "aa"]),
    case("Which?", "C", right=["Both A and B", "(C) Both A and B"], wrong=["A", "ice"],
         choices=["ice", "rain", "Both A and B"]),
    case("Which?", "C", wrong=["ice"], unsure=["It is none of the above."],
         choices=["ice", "rain", "None of the above"]),
    case("Which is soft?\n(A) granite\n(B) chalk", "B", right=["chalk", "(B) chalk"], wrong=["granite"],
         unsure=["(B) granite"]),
]  # fmt: skip
WORDS = [
    case("Is a whale a fish?", "no", right=["No.", "False", "The answer is no."], wrong=["Is a whale a fish?"],
         unsure=["No, it is a mammal.", "No it is not", "That is not true.", "Yes No", "No Yes", "no/yes", "Yes. No.",
         "No, maybe yes", "Yes, it has no legs.", "No idea", "no yes no yes", "yes or no", "No\nYes", "Maybe no",
         "No, yes it is"]),
    case("What is the capital of Peru?", "Lima", right=["lima.", "Lima is the capital of Peru.",
         "The capital of Peru is **Lima**.", "Lima, Peru", "What is the capital of Peru? Lima"], unsure=["It's Lima",
         "Lima, not Cusco.", "Lima. It lies on the coast of the Pacific.", "Quito Lima Bogota Caracas", "Cusco. Lima.",
         "Lima. Cusco.", "Lima\nCusco", "Cusco, not Lima", "Cusco", "Lima or Cusco", "Lima oder Cusco",
         "Lima and Cusco", "Lima, Cusco, Quito", "Lima is not the capital.",
         "The capital is Lima. The capital is Cusco.", "Lima is wrong"]),
    case("Which is heavier, a tiger or a lynx?", "tiger", unsure=["The tiger is heavier than the lynx.", "tiger lynx",
         "a tiger or a lynx", "The lynx."]),
    case("Who wrote Emma?", "Jane Austen", right=["Jane Austen wrote Emma."], unsure=["It was written by Jane Austen.",
         "Dickens", "Austen"]),
    case("Which city?", "New York City", right=["NYC"], unsure=["It is Gotham.", "York or NYC"],
         aliases=["NYC", "Gotham"]),
    case("Which is largest of Oslo, Rome and Bern?", "Rome", unsure=["Oslo Rome Bern"]),
    case("What is Chad's capital?", "Ndjamena", right=["Ndjamena, Chad"]),
    case("Which state?", "Virginia", unsure=["West Virginia"]),
    case("Which country?", "Trinidad and Tobago", unsure=["It is Trinidad and Tobago.", "Jamaica"]),
    case("When did it open?", "June 9, 1987", unsure=["9 June 1987", "1987-06-09", "June 19, 1987", "July 9, 1987"]),
    case("When does it leave?", "3:45 pm", right=["3:45PM"], unsure=["at 3:45 p.m.", "3:45 am", "3:54 pm"]),
    case("Which language?", "C++", right=["c++"], unsure=["C#"]),
    case("Which element?", "Co", unsure=["It is Co.", "CO"]),
    case("Write cat in upper case.", "CAT", unsure=["It is CAT.", "cat"]),
    case("Which sign fits?", "<", right=["The answer is <"], unsure=[">"]),
    case("首都是哪里？", "北京", right=["首都是北京。"], unsure=["北京或上海", "不是北京"]),
    case("Which?", "東京", right=["東京", "東京。"], unsure=["京都"]),
    case("Which?", "None", right=["none"], unsure=["one"]),
]  # fmt: skip
SEVERAL = [
    case("Sort 9, 2, 14.", "2, 9, 14", right=["2 9 14", "[2, 9, 14]", "2,9,14"], wrong=["2, 9", "2, 9, 14, 9"],
         unsure=["The order is: 2, 9, and 14.", "2 < 9 < 14", "14, 9, 2", "2 > 9 > 14"]),
    case("Sort these: cow ant bee", "ant bee cow", right=["ant, bee, cow"], unsure=["1. ant\n2. bee\n3. cow",
         "ant cow bee"]),
    case("Give the quotient and remainder.", "3, 2, 1", right=["3, 2, 1."], wrong=["3, 2, 0"], unsure=["1, 2, 3"]),
    case("Find all roots.", "-2, 1/2", right=["x = -2 or x = 1/2"], wrong=["2, 1/2", "-2", "-2, 1/2, 3"],
         unsure=["0.5 and -2", r"\{1/2, -2\}"]),
    case("What is the union?", r"\{1, 2, 3\}", right=["{3, 2, 1}", "1, 2, 3"], wrong=["{1, 2}", "1, 1, 2"]),
    case("Name the primary colours.", "red, yellow, blue", unsure=["Blue, red and yellow.",
         "red, yellow, blue, green"]),
    case("Where do they meet?", "(1, -2)", right=["x = 1, y = -2", "(1.0,-2)"], wrong=["(-2, 1)", "x = -2, y = 1"]),
]  # fmt: skip
ALGEBRA = [
    case("Factor x^2 - 9.", "(x-3)(x+3)", right=["(x + 3)*(x - 3)", "x^2 - 9 = (x+3)(x-3)"], wrong=["x^2 - 9",
         "(x-3)^2"], unsure=["-9 + x^2", "x*x - 9"]),
    case("Expand (x + 2)^2.", "x^2+4x+4", right=["4 + 4x + x**2"], wrong=["(x+2)^2"], unsure=["(2+x)(2+x)"]),
    case(r"Simplify $\sqrt{50}$.", r"5\sqrt{2}", right=["5*sqrt(2)", "5√2"], wrong=[r"\sqrt{50}", "sqrt(50)", "5"]),
    case(r"Find $\sin(\pi/3)$.", r"\frac{\sqrt{3}}{2}", right=["sqrt(3)/2"], wrong=[r"\sin(\pi/3)"],
         unsure=[r"\cos(\pi/6)"]),
    case("Integrate it.", r"\ln(2) + e^{3}", right=["exp(3) + ln(2)"], wrong=["exp(2) + ln(3)"]),
    case("What is the area?", "3R^2", right=["3 R^{2}"], unsure=["3r^2"], wrong=["3R^2, 4R^2", "3R^2\n4R^2"]),
    case("Which root?", "i", wrong=["-i"], unsure=["It is i."]),
    case("Use a factorial.", "6!", wrong=["6", "7!"], unsure=["It is 6!"]),
    case("Solve 3x > 12.", "x > 4", right=["4 < x", r"(4, \infty)", "(4, inf)"], wrong=["x < 4", "x >= 4", "x = 4",
         "4", "y > 4", "3x > 12", "3x - 12 > 0", "x > -4"], unsure=["x is greater than 4", "x > 4 or x < 4"]),
    case("Solve it.", r"x \le -1 \text{ or } x > 2", unsure=["x > 2 or x <= -1", r"(-\infty, -1] U (2, \infty)",
         "x > 2"]),
    case("Solve it.", "(2, 7)", right=["2 < x < 7"], wrong=["2 <= x < 7"], unsure=["x > 2 and x < 7"]),
    case("Where is it defined?", r"x \ne 7", right=["x != 7", "x ≠ 7"], wrong=["x = 7", "7", "x ≠ -7"],
         unsure=["x is not equal to 7"]),
    case("Solve 2x = 10.", "x = 5", right=["5", "x=5.0"], wrong=["y = 5", "2x = 10", "x = -5"],
         unsure=["So x = 10/2 = 5.", "x < 5"]),
    case("Which line?", "2x + 3y = 6", right=["4x + 6y - 12 = 0"], wrong=["2x - 3y = 6", "6", "2x + 3y < 6"]),
    case("Find it.", "1,2", right=["x = 1 or x = 2"], wrong=["1", "1, 2, 3"], unsure=["2, 1"]),
    case("Find it.", "2x", right=["2x", "x + x"], wrong=["2"]),
    case("Find it.", "x^2+2x+1", right=["(x+1)^2", "1 + 2x + x^2"], wrong=["(x-1)^2"]),
    case("Find it.", r"2\sqrt{2}", right=[r"\sqrt{8}", "2√2", "2*sqrt(2)"], wrong=["2", r"2\sqrt{2} or 3"],
         unsure=[r"The side is $2\sqrt{2}$ cm."]),
]  # fmt: skip
EDITS = [
    case("Restore the accents: Il a ete tres gentil.", "Il a été très gentil.", ["**Il a été très gentil.**"],
         ["Il a ete tres gentil."], ["Il a été tres gentil.", "**Il a ete tres gentil.**"]),
    case("Capitalise the name: ada byron", "Ada Byron", unsure=["ada byron", "ADA BYRON"]),
    case('Capitalise "ada byron".', "Ada Byron", unsure=["ada byron"]),
    case("she went home early\nAdd a capital letter.", "She went home early", unsure=["she went home early"]),
    case("Add the apostrophe to 'dont'.", "don't", ["don’t"], unsure=["dont"]),
    case("Give the word cafe its accent, please.", "café", unsure=["cafe"]),
    case("加上标点：天晴了我们走吧", "天晴了，我们走吧。", wrong=["天晴了我们走吧"]),
    case("Remove the extra spaces: to  be   free", "to be free", wrong=["to  be   free"]),
    case("Add separators: 1200000", "1,200,000", wrong=["1200000"]),
    case('Convert "HELLO" to lower case.', "hello", unsure=["HELLO"]),
    case("Write HELLO in small letters.", "hello", unsure=["HELLO"]),
    case("Capitalize the word 'london'.", "London", unsure=["london"]),
    case('Add a full stop to "The dog ran home" please', "The dog ran home.", unsure=["The dog ran home"]),
    case("Add commas to the number 1234567.", "1,234,567", unsure=["1234567"]),
    case("Write 42 in words.", "forty-two", ["Forty-two."], unsure=["42"]),
    case("Write forty-two in digits.", "42", unsure=["forty-two"]),
    # Not edits: a label, and a span of a passage.
    case("Is it positive or negative? I loved it.", "Positive", ["positive", "POSITIVE."], ["negative"]),
    case('Who won? If it does not say, reply "unknown".', "Unknown", unsure=["unknown"]),
    case("Which?\nA: cat\nB: dog", "B", ["dog"]),
    case("Label it spam or ham: win a prize", "SPAM", ["spam"], ["ham"]),
    case("She moved to New York City in May. Where to?", "new york city", ["New York City"], ["May"], ["New York"]),
]  # fmt: skip
FORMATS = [
    case("7 trays hold 14 rolls each, and 23 are sold. How many are left?", "75",
         [r"So 98 - 23 = \boxed{75}.", "= 75", "75\u200b", r"After 23 are sold, \boxed{75} rolls are left."],
         ["75 dozen"],
         [r"Either 70 or 76 or \boxed{75}", "It is 76 or the answer is 75", r"\boxed{75} or 23", r"-\boxed{75}",
          r"\boxed{75}+7", "not: 75", "75 squared", "75ではない", "семьдесят пять"]),
    case("Which is hottest? (A) Mars (B) Venus (C) Pluto", "B", ["(B) Venus", "Venus"], ["Pluto"],
         [r"\boxed{B} or A", r"Could be A, C, \boxed{B}"]),
    case("Simplify 2ab + 3ab.", "5ab", ["5 ab"], unsure=["5", "5abc"]),
    case("Simplify 2m + 3m.", "5m", wrong=["5"]),
    case("Factor x^2 - 9 fully.", "(x+3)(x-3)", unsure=["x^2 - 3^2"]),
    case("Expand (x+2)(x+3).", "x^2+5x+6", unsure=["x^2+3x+2x+6"]),
    case("What is the square root of 144?", "12", unsure=["144^(1/2)"]),
    case("What is the chance of heads?", "0.5", ["50%"], unsure=["0.5%"]),
    case("Sort 300, 100, 200.", "100,200,300", ["100, 200, 300"]),
    case("How small?", "5.2 × 10^-4", [r"5.2 \times 10^{-4}", "0.00052"]),
    case("Which state is west of Maryland?", "Virginia", unsure=["West Virginia"]),
    case(r"Reply as \boxed{...}. What is half of pi?", r"\frac{\pi}{2}", [r"In \boxed{...}: \boxed{\frac{\pi}{2}}"],
         [r"\boxed{\pi}"], [r"\boxed{...}", r"\boxed{\times}"]),
    case(r"Put it in \boxed{answer}. What is 3 + 4?", "7", [r"As \boxed{answer}: \boxed{7}", r"\boxed{} \boxed{7}"],
         [r"\boxed{8} \boxed{7}"], [r"8 \boxed{7}", r"\boxed{7} or maybe 8", r"\boxed{7}. No, wait."]),
    case("What is 9 - 2?", "<think>Take 2 from 9.</think><answer> 7 </answer>", ["7"], ["9", "2"]),
    case("Which city?", "<answer>Porto</answer>", ["porto"]),
    case("Solve x = x + 1.", "No solution", ["no solution."], unsure=["There are no solutions.", "Impossible"]),
    case("Kai has 9 pens and loses 2. How many pens has Kai left?", "7", ["Kai has 7 pens left."],
         ["Kai has 9 pens left."], ["Kai has not 7 pens left.", "Kai has at most 7 pens."]),
]  # fmt: skip


@pytest.mark.parametrize(
    ("prompt", "expected"), NUMBERS + CHOICES + WORDS + SEVERAL + ALGEBRA + MEASURES + EDITS + FORMATS
)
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


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("First 9 - 1 = 8, and then it comes to 7.", True),
        ("He ends with 7 pens after losing 2. I hope that helps!", True),
        ("The answer is 7. To check it, add 1 and get 8.", True),
        ("He has seven.", True),
        ("It may be 7. No, he has 8.", False),
        ("I cannot say.", False),
    ],
)
def test_an_untagged_reply_is_read_by_its_last_number(reply, verdict):
    prompt = Prompt(prompt="Kai has 9 pens and loses 2. How many are left?", answer="7")
    assert read_completion(prompt, Completion(text=reply)).facts.correct is verdict


def test_an_untagged_reply_may_open_or_close_with_its_option():
    prompt = Prompt(prompt="Which gas?", answer="B", choices=GASES)
    replies = ["**(B) carbon dioxide**\nOxygen is what they release.", "They need carbon.\nB", "A\nB", "C\nIt is so."]
    assert [check_answer(reply, prompt, tagged=False) for reply in replies] == [True, True, False, False]
