"""Formats of test runners."""

from pi_rtk.formats import FilterRule, OutputFormat, build_section_pattern

PASSING_TESTS_LABEL = "passing tests"
_PERCENT = r"\[ *\d+%\]"
_TEST_ID = r"[^: \n]++::[^\[ \n]++(?:\[.*?\])?"
_WORKER = rf"\[gw\d+\] {_PERCENT}"
_PYTEST_SUMMARY = r"(?:=+ )?\d+ (?:passed|failed|errors?|skipped|deselected|xfailed)\b.* in \d.*"
# In a plain traceback: the frames of the project's own code, and the exception with the rest of its message.
_TRACEBACK = (
    r'  File "(?!.*/lib/python[\d.]++/|.*-packages/).*", line \d+, in .*'
    r"|[\w.]*(?:Error|Exception)(?::.*+(?:\n(?![=_-]{3}).++){0,3}+)?"
)
_NODE_FRAME = r" ++(?:at )?(?:[^(\n]++\(|async )?node:\S+:\d+:\d+\)?"

PYTEST = OutputFormat(
    "aggregate_test_output",
    signature=rf"=+ test session starts =+|{_PYTEST_SUMMARY}",
    rules=[
        FilterRule(
            PASSING_TESTS_LABEL,
            rf"{_WORKER} PASSED .*|{_TEST_ID} PASSED ++{_PERCENT}|(?:[^ \n]++(?<=\.py) )?[.sx]++ ++{_PERCENT}",
        ),
        # Until the run has ended, a test that has only started may be the one that hangs.
        FilterRule("progress", rf"{_TEST_ID} (?=\n)", condition=_PYTEST_SUMMARY),
        FilterRule("progress", r"(?:cachedir:|plugins:|hypothesis profile|scheduling tests via) .*|"),
        FilterRule("repeats", rf"{_WORKER} FAILED .*|{_TEST_ID} FAILED ++{_PERCENT}", condition=r"FAILED \S+::.*"),
        FilterRule(
            "library frames", r'  File ".*-packages/(?:_pytest|pluggy)/.*(?:\n    .*+)*+', applies_to_failure_text=True
        ),
        FilterRule(
            "padding", r"_{4,}+ (.+) _{4,}", lambda match: f"\n___ {match[1]} ___", applies_to_failure_text=True
        ),
    ],
    failure_text=build_section_pattern(r"=+ (?:FAILURES|ERRORS|warnings summary) =+", _PYTEST_SUMMARY),
    failure_headers=(
        rf"(?:FAILED |SUBFAIL|ERROR ).*|!+ .*|{_TEST_ID} (?:FAILED|ERROR) ++{_PERCENT}"
        rf"|{_WORKER} (?:FAILED|ERROR) .*"
    ),
    failure_details=(
        r"_++ [^_\s].* _+|E  .*+(?:\nE .*+)*+|[^\s:]++:\d+: (?:(?!in ).*|in .*+(?=(?:\n    .*+)*+\nE ))"
        rf"|{_TRACEBACK}"
    ),
)

UNITTEST = OutputFormat(
    "aggregate_test_output",
    signature=r"Ran \d+ tests? in \S+|\w+ \([\w.]+\) \.\.\. ok",
    rules=[FilterRule(PASSING_TESTS_LABEL, r"\w++ \([\w.]++\)(?:\n.*)? \.\.\. ok")],  # a docstring takes a second line
    failure_text=build_section_pattern("={70}", r"Ran \d+ test"),
    failure_headers=r"(?:FAIL|ERROR): .*",
    failure_details=_TRACEBACK,
)

LIBTEST = OutputFormat(
    "aggregate_test_output",
    signature=r"running \d+ tests?|test result: .*",
    rules=[
        FilterRule(PASSING_TESTS_LABEL, r"test .* \.\.\. ok|\.++ \d+/\d+"),
        FilterRule(
            "library frames",
            r" +\d+: (?:__rustc|core|std|<fn\(\)).*(?:\n +at /rustc/.*)?",
            applies_to_failure_text=True,
        ),
    ],
    failure_text=build_section_pattern("failures:", "test result: "),
    failure_headers=r"test .* \.\.\. FAILED|test result: FAILED.*",
    failure_details=r"thread '.*panicked at .*\n.*(?:\n +(?:left|right): .*)*|---- .* ----|Error: .*",
)

# Jest, Vitest, Mocha and Node's `spec` reporter.
CHECK_MARKS = OutputFormat(
    "aggregate_test_output",
    signature=r" ?(?:PASS|FAIL) +\S+\.[cm]?[jt]sx?\b.*|Tests: +\d.*| RUN +v\d.*| +\d+ passing.*|ℹ tests \d+",
    rules=[
        FilterRule(PASSING_TESTS_LABEL, r" *+[✓✔] [^\n✕✖✗✘]*+|PASS \S+\.[cm]?[jt]sx?(?: \(.*\))?"),
        FilterRule("library frames", _NODE_FRAME, applies_to_failure_text=True),
    ],
    failure_text=build_section_pattern(
        r"(?:  ● .*|⎯+ .* ⎯+| +\d+ failing|✖ failing tests:)", r"PASS |FAIL |Test Suites: | Test Files "
    ),
    failure_headers=r" *+[✕×✖] .*|  ● (?!Console).*| ?FAIL .*|  \d+\) .*",
    failure_details=(
        r" *+(?:(?:Expected|Received)\b|[❯→] |> +\d+ \||at (?!.*node(?:_modules|:)).*:\d+:\d+).*"
        r"| *+\w*Error\b.*+(?:\n *+\n(?! *+at ).++)?"  # Node puts the values below the message
        r"| *+[+-] ++[^\s+-].*"
    ),
)

TAP = OutputFormat(
    "aggregate_test_output",
    signature=r"TAP version \d+",
    rules=[
        FilterRule(
            PASSING_TESTS_LABEL,
            r"(?: *+# Subtest: .*\n)? *+ok \d+ - [^#\n]*+\n +---(?:\n +(?:duration_ms|type): .*)*+\n +\.\.\.",
        ),
        FilterRule("library frames", _NODE_FRAME, applies_to_failure_text=True),
    ],
    failure_text=build_section_pattern(r" *+not ok .*", r" +\.\.\.\n| *+(?:not )?ok |\d+\.\.\d"),
    failure_headers=r" *+not ok .*",
    failure_details=r" ++(?:error: \|-\n.*(?:\n *+\n.*)?|(?:location|error|expected|actual): .*|[+-] ++[^\s+-].*)",
)
