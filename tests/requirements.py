from packaging.requirements import Requirement


def parse_requirements(text):
    """The requirements in the text of a requirements or constraints file."""
    return [Requirement(line) for line in text.splitlines() if line and not line.startswith("#")]
