"""axe-core's checks of contrast, labels and keyboard use, by the rules of WCAG 2.2 at level AA."""

from axe_playwright_python.sync_playwright import Axe

ALL_RULES = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa"]
RULES_BY_SCHEME = {"light": ALL_RULES, "dark": ["cat.color"]}
"""Only colours differ between the two."""
DISABLE_ANIMATIONS_CSS = "* { transition: none !important; animation: none !important; }"


def find_violations(page):
    """Run axe on the page in the light and dark schemes, and return a line of text for each violation."""
    page.add_style_tag(content=DISABLE_ANIMATIONS_CSS)
    page.mouse.move(0, 0)
    violations = []
    for scheme, tags in RULES_BY_SCHEME.items():
        page.emulate_media(color_scheme=scheme)
        page.wait_for_function("isDark => document.body.classList.contains('dark') === isDark", arg=scheme == "dark")
        results = Axe().run(page, options={"runOnly": tags, "resultTypes": ["violations"]})
        for rule in results.response["violations"]:
            if not set(rule["tags"]).isdisjoint(ALL_RULES):
                violations += [
                    f"{scheme}, {rule['id']}: {node['html']} {node['failureSummary']}" for node in rule["nodes"]
                ]
    return violations
