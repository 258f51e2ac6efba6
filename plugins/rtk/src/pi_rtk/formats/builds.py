"""Formats of build tools and compilers. A warning keeps its location and message; an error is kept whole."""

from pi_rtk.formats import FilterRule, OutputFormat
from pi_rtk.formats.tests import PASSING_TESTS_LABEL

SOURCE_EXCERPTS_LABEL = "source shown with warnings"
_LOCATION = r"[^\s:(]++(?::\d++(?::\d++)?|\(\d+,\d+\)): "
_COMPILER = r"(?:/\S*/)?(?:ccache )?(?:cc|gcc|g\+\+|c\+\+|clang(?:\+\+)?)(?:-\d+)?"
# A test runner may start a result line with the name of a compiler.
_COMMAND = rf"(?:{_COMPILER}(?= -|.*? -)|ar [a-z]+|ranlib)(?!.* (?:FAIL|fail(?:ed|s)\b)) \S.*+"
_BUILD_STEP = r"(?:\[ *\d+%\] (?:Building|Linking|Built target) |  (?:CC|CXX|AR|LD|CCLD) ).*+"
_LEAVING_DIRECTORY = r"g?make\[\d+\]: Leaving directory .*"
# A script may run a tool that has no format here. Most such tools name a failure or its location in one of these ways.
_ANY_FAILURE = r"[ \t-]*+(?:FAIL.*|[\w/-]*+(?:\.[\w/-]*+)++:\d++(?!(?::\d+)?: (?:warning|note):).*)"

COMPILER = OutputFormat(
    "filter_build_output",
    signature=rf"{_LOCATION}(?:fatal )?(?:error|warning)\b.*",
    rules=[
        FilterRule(
            SOURCE_EXCERPTS_LABEL, rf"({_LOCATION}warning: .*+)(?:\n +\d* \|.*+)++", lambda match: f"\n{match[1]}"
        )
    ],
    failure_headers=rf"{_LOCATION}(?:fatal )?error\b.*",
)

MAKE = OutputFormat(
    "filter_build_output",
    signature=rf"g?make(?:\[\d+\])?: .*|{_COMMAND}|{_BUILD_STEP}",
    rules=[
        # Keep a command that printed output, and the directory that its paths are relative to.
        FilterRule(
            "commands", rf"(?:{_COMMAND}|{_BUILD_STEP})(?=\n(?:{_COMMAND}|{_BUILD_STEP}|{_LEAVING_DIRECTORY}|\Z))"
        ),
        FilterRule("progress", r"g?make\[\d+\]: Nothing to be done .*"),
        FilterRule("progress", rf"g?make\[\d+\]: Entering directory .*\n{_LEAVING_DIRECTORY}"),
    ],
    failure_headers=r"g?make(?:\[\d+\])?: \*\*\* .*",
    failure_details=rf"{_ANY_FAILURE}|\S.*: (?:undefined reference|multiple definition) .*",
)

_CRATE = r"\S++ v\d\S*+(?: \([^)\n]*+\))*+"
_CARGO_STEP = rf" ++(?:(?:Compiling|Checking|Fresh|Downloaded|Documenting|Adding) {_CRATE}|Downloading crates \.\.\.)"

CARGO = OutputFormat(
    "filter_build_output",
    signature=rf"{_CARGO_STEP}| +Finished .*|error(?:\[E\d+\])?: .*\n +--> .*",
    rules=[
        FilterRule("progress", rf"{_CARGO_STEP}| ++Running `.*rustc .*"),
        FilterRule(
            SOURCE_EXCERPTS_LABEL,
            r"(warning: .*+)\n +--> (.*+)(?:\n(?:[ \d]++[|=+~-]|\.\.\.|help: ).*+)*+\n",
            lambda match: f"\n{match[2]}: {match[1]}",
        ),
        FilterRule(
            "commands",
            r"(  process didn't exit successfully: )`\S*rustc .*` (\(.*\))",
            lambda match: f"\n{match[1]}`rustc …` {match[2]}",
        ),
    ],
    failure_headers=r"error(?:\[E\d+\])?: .*(?:\n +--> .*)?",
    failure_details=r" ++\|[ |_-]++\^++ (?!help: ).+",
)

_MAVEN_ADVICE = (
    r"To see the full stack trace|Re-run Maven using|For more information about the errors|(?:-> )?\[Help \d+\]"
    r"|Please refer to dump files"
)
_MAVEN_STEP = (
    r"-{4}|---[<\[]|--- \S+:\S+ (?:\(\S+\) )?@ "
    r"|Scanning for projects|Download(?:ing|ed) from |skip non existing |Copying \d+ resource"
    r"|Using '.*' encoding"
    r"|No sources to compile|Nothing to compile|Changes detected|Compiling \d+ source| T E S T S|Finished at: "
)
_JAVA_LIBRARIES = r"org\.junit|org\.apache\.maven\.surefire|(?:java\.base/)?(?:jdk\.internal|java\.lang|sun)\.reflect"

MAVEN = OutputFormat(
    "filter_build_output",
    signature=r"\[INFO\] (?:Scanning for projects|BUILD ).*|\[ERROR\] Failed to execute goal .*",
    rules=[
        FilterRule(
            "progress",
            rf"\[INFO\](?: (?:{_MAVEN_STEP}).*)?|\[ERROR\]|(?:Download(?:ing|ed) from \S+:|Progress \(\d+\):) .*",
        ),
        FilterRule(
            PASSING_TESTS_LABEL,
            r"\[INFO\] Running \S++\n\[INFO\] Tests run: \d+, Failures: 0, Errors: 0, Skipped: 0, .*",
        ),
        FilterRule("library frames", rf"\tat (?:{_JAVA_LIBRARIES})\..*"),
        FilterRule("advice", rf"\[ERROR\] (?:{_MAVEN_ADVICE}).*"),
    ],
    failure_headers=r"\[ERROR\] (?!Tests run: .* <<<).*|\[INFO\] BUILD .*",
    failure_details=r"(?:Caused by: )?[\w.$]+(?:Error|Exception|Failure)\b.*(?:\n\tat .*)?",
)

_NPM_STEP = r"npm (?:http (?:fetch \w+ [23]\d\d|cache)|timing|verbose|verb|silly|sill|info) .*"
_NPM_DEPRECATION = r"npm (?:warn|WARN) deprecated .*"

NPM = OutputFormat(
    "filter_build_output",
    signature=rf"{_NPM_STEP}|{_NPM_DEPRECATION}|npm (?:error|ERR!) .*",
    rules=[FilterRule("progress", _NPM_STEP), FilterRule("deprecation notices", _NPM_DEPRECATION)],
    failure_details=rf"{_ANY_FAILURE}|npm (?:error|ERR!) .*",
)
