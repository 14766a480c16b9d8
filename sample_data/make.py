"""Generate the synthetic sample data:  python sample_data/make.py [OUTPUT_DIRECTORY]"""

import csv
import io
import math
import random
import sys
from datetime import date, timedelta
from itertools import pairwise
from pathlib import Path

# By class: (mean, standard deviation) of miles and of games. Ice cream is uninformative, as in the book's data.
DATING_DISTRIBUTIONS = {
    "didntLike": ((59_000, 13_000), (4.5, 3.3)),
    "smallDoses": ((8_000, 5_000), (5.5, 3.6)),
    "largeDoses": ((32_000, 8_500), (12.5, 2.6)),
}
# By genre: inclusive ranges of kisses and of fights.
FILM_RANGES = {"romance": ((70, 110), (0, 12)), "action": ((0, 15), (75, 115))}
# By digit: the (x, y) vertices of a polyline in the unit square.
DIGIT_POLYLINES = {
    "0": [(0.5, 0.05), (0.2, 0.25), (0.2, 0.75), (0.5, 0.95), (0.8, 0.75), (0.8, 0.25), (0.5, 0.05)],
    "1": [(0.35, 0.25), (0.55, 0.05), (0.55, 0.95)],
    "2": [(0.2, 0.25), (0.5, 0.05), (0.8, 0.3), (0.2, 0.92), (0.85, 0.92)],
    "7": [(0.15, 0.08), (0.85, 0.08), (0.4, 0.95)],
}
# By team: its fraction of the tickets, and the problems and subjects that its messages combine.
TEAMS = {
    "billing": (
        0.35,
        "I was charged twice for|I was overcharged for|please send an invoice for|I still have no refund for|"
        "my card was declined for|the discount was not applied to|the tax looks wrong on|I cannot pay for",
        "my order|my last order|the yearly plan|this month's subscription|the desk lamp|the delivery|the upgrade",
    ),
    "shipping": (
        0.32,
        "I am still waiting for|the courier has lost|tracking shows nothing for|please change the address on|"
        "the box was crushed around|a neighbour signed for|when will you dispatch|I want to send back",
        "my order|my last order|my parcel|the desk lamp|the replacement|the second package|the new charger",
    ),
    "technical": (
        0.28,
        "the app crashes when I open|I get a blank screen on|an error appears when I load|nothing syncs with|"
        "the last update broke|the site is very slow on|I cannot log in to|the search finds nothing in",
        "my account|the settings page|my phone|the order history|the dashboard|the invoice page|my tablet",
    ),
    "security": (
        0.05,
        "a stranger has logged in to|someone changed the password of|a suspicious email asks about|"
        "I think hackers got into",
        "my account|my profile|my saved card|the dashboard",
    ),
}
GREETINGS = ["Hello, ", "Hi, ", "Good morning, ", "Sorry, but ", "Urgent: ", "Once again, ", "", "", ""]
ENDINGS = [
    ", can you help?",
    ", please look into it.",
    " and I need this sorted today.",
    ", thanks in advance.",
    ", what should I do?",
    ", as I told you last week.",
    " and nobody answers the phone.",
    ".",
    ".",
    ".",
]
# These occur in every team, so that no model is perfect.
AMBIGUOUS_PROBLEMS = "something is wrong with|I have a question about|I need some help with|there is a problem with"
# (latitude, longitude, price per square metre) of each district's centre
DISTRICTS = [(52.21, 0.12, 5200), (52.24, 0.16, 3900), (52.18, 0.17, 4500), (52.23, 0.06, 3200)]
CONDITION_FACTORS = {"poor": 0.85, "fair": 1.0, "good": 1.12}


def generate_dating(rng: random.Random) -> str:
    lines = []
    for _ in range(1000):
        label = rng.choice(list(DATING_DISTRIBUTIONS))
        miles, games = (abs(rng.gauss(mean, deviation)) for mean, deviation in DATING_DISTRIBUTIONS[label])
        ice_cream = rng.uniform(0, 1.7)
        lines.append(f"{miles:.0f}\t{games:.6f}\t{ice_cream:.6f}\t{label}\n")
    return "".join(lines)


def generate_films(rng: random.Random) -> str:
    lines = ["kisses\tfights\tgenre\n"]
    for genre in list(FILM_RANGES) * 6:
        kisses, fights = (rng.randint(low, high) for low, high in FILM_RANGES[genre])
        lines.append(f"{kisses}\t{fights}\t{genre}\n")
    return "".join(lines)


def generate_digit(rng: random.Random, polyline: list[tuple[float, float]]) -> str:
    """Return a 32 x 32 text bitmap of `polyline`, with jittered vertices."""
    vertices = [(2 + 27 * x + rng.gauss(0, 1), 2 + 27 * y + rng.gauss(0, 1)) for x, y in polyline]
    points = [
        (x1 + (x2 - x1) * step / 30, y1 + (y2 - y1) * step / 30)
        for (x1, y1), (x2, y2) in pairwise(vertices)
        for step in range(31)
    ]
    radius = rng.uniform(2, 3)
    bitmap = [[any(math.dist((x, y), point) < radius for point in points) for x in range(32)] for y in range(32)]
    return "".join("".join(str(int(pixel)) for pixel in row) + "\n" for row in bitmap)


def get_row_date(row_index: int) -> date:
    """Return the same date for each run of seven rows."""
    return date(2024, 3, 1) + timedelta(days=row_index // 7)


def format_csv(header: str, rows: list[list[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows([header.split(","), *rows])
    return buffer.getvalue()


def generate_message(rng: random.Random, team: str) -> str:
    _, team_problems, subjects = TEAMS[team]
    problems = AMBIGUOUS_PROBLEMS if rng.random() < 0.08 else team_problems
    problem = rng.choice(problems.split("|"))
    greeting = rng.choice(GREETINGS)
    subject = rng.choice(subjects.split("|"))
    ending = rng.choice(ENDINGS)
    message = f"{greeting}{problem} {subject}{ending}"
    return message[0].upper() + message[1:]


def generate_tickets(rng: random.Random) -> str:
    teams = [team for team, (fraction, _, _) in TEAMS.items() for _ in range(round(400 * fraction))]
    rng.shuffle(teams)
    messages: list[str] = []
    for row_index, team in enumerate(teams):
        if row_index % 80 == 79:  # a near duplicate: the previous message with one character deleted
            teams[row_index] = teams[row_index - 1]
            previous_message = messages[-1]
            deleted_index = len(previous_message) // 2
            messages.append(previous_message[:deleted_index] + previous_message[deleted_index + 1 :])
            continue
        message = generate_message(rng, team)
        while message in messages or len(message.split()) < 6:
            message = generate_message(rng, team)
        messages.append(message)
    rows = [[f"T-{1001 + index}", get_row_date(index), messages[index], team] for index, team in enumerate(teams)]
    return format_csv("ticket,opened,message,team", rows)


def generate_houses(rng: random.Random) -> str:
    rows = []
    for row_index in range(400):
        latitude, longitude, unit_price = rng.choice(DISTRICTS)
        area = round(rng.lognormvariate(4.6, 0.3))
        room_count = max(1, round(area / 26 + rng.gauss(0, 0.6)))
        condition = rng.choice(list(CONDITION_FACTORS))
        price = area * unit_price * CONDITION_FACTORS[condition] * (1 + row_index / 8000) * rng.gauss(1, 0.05)
        if row_index == 250:  # the one outlier: a large area with few rooms
            area = 340
            room_count = 2
            price = 900_000
        location = [f"{rng.gauss(latitude, 0.006):.4f}", f"{rng.gauss(longitude, 0.009):.4f}"]
        # Each of these columns has a missing value in every 67th row.
        attributes = [
            "" if row_index % 67 == 3 + 20 * column_index else value
            for column_index, value in enumerate([area, room_count, condition])
        ]
        rows.append([f"H-{101 + row_index}", get_row_date(row_index), *location, *attributes, int(round(price, -3))])
    return format_csv("house,sold,lat,lon,area,rooms,condition,price", rows)


def write_samples(output_directory: Path) -> None:
    rng = random.Random(2)
    contents = {"datingTestSet.txt": generate_dating(rng), "films.txt": generate_films(rng)}
    for label, polyline in DIGIT_POLYLINES.items():
        contents |= {f"digits/{label}_{index}.txt": generate_digit(rng, polyline) for index in range(5)}
    contents["tickets.csv"] = generate_tickets(random.Random(3))
    contents["houses.csv"] = generate_houses(random.Random(4))
    (output_directory / "digits").mkdir(parents=True, exist_ok=True)
    for name, text in contents.items():
        (output_directory / name).write_bytes(text.encode())


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
