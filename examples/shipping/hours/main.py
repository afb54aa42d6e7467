from datetime import datetime

from cronsim import CronSim

OPENS = "0 9 * * MON"


def main() -> str:
    return f"{CronSim(OPENS, datetime.now()).explain()}\n"
