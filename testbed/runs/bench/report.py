"""Markdown tables and targets."""


def table(title, header, rows):
    print(f"\n### {title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def target(text, is_met):
    print(f"- {'Met' if is_met else 'MISSED'}: {text}", flush=True)
