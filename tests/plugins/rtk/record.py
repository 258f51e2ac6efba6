"""Records tests/data/rtk from real runs on small generated projects. The tests only read the recordings.

    .venv/bin/python -m tests.plugins.rtk.record [TOOL...]

Needs cargo with clippy, make, gcc, git, npm, and Maven with Debian's libmaven-compiler-plugin-java,
libmaven-resources-plugin-java, libsurefire-java and junit4. The `facts` of each run come from the faults that were
injected into its project, and not from any filter.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.programs import DATA_DIRECTORY, commit_all, run_git

RECORDINGS = DATA_DIRECTORY / "rtk"


class Project:
    """A generated project in `root`, whose recorded commands are added to `runs`."""

    def __init__(self, root, runs):
        self.root = root
        self.runs = runs

    def write(self, name, *lines):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(lines) + "\n")

    def record(self, name, command, facts=(), *, noisy=True):
        env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PWD": str(self.root)}
        process = subprocess.run(
            ["bash", "-c", command], cwd=self.root, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        text = process.stdout.decode()
        path_replacements = {
            self.root: "/home/dev/shop",
            self.root.parent: "/home/dev",
            sys.prefix: "/home/dev/venv",
            sys.base_prefix: "/usr",
            Path.home(): "/home/dev",
        }
        for real_path, replacement in path_replacements.items():
            text = text.replace(str(real_path), replacement)
        text = re.sub(r"https?://\S*registry[^\s/]*", "https://registry.example", text)
        (RECORDINGS / f"{name}.txt").write_bytes(text.encode())
        missing_substrings = [fact for fact in facts if fact not in text]
        assert not missing_substrings, f"The output of {name} does not contain {missing_substrings}"
        self.runs[name] = {"command": command, "exit": process.returncode, "noisy": noisy, "facts": list(facts)}


def record_pytest(project):
    project.write("pytest.ini", "[pytest]")
    for area in ("cart", "stock", "tax"):
        cases = "@pytest.mark.parametrize('amount', range(80))"
        project.write(
            f"tests/test_{area}.py", "import pytest", cases, "def test_total(amount):", "    assert amount >= 0"
        )
    project.record("pytest-pass", "pytest -v", ["240 passed"])
    project.record("pytest-quiet", "pytest -q", ["240 passed"], noisy=False)

    project.write(
        "tests/test_refund.py",
        "def test_rounding():",
        "    print('tests/test_fake.py::test_inner PASSED [ 50%]')",
        "    assert round(2.675, 2) == 2.68",
        "def test_currency():",
        "    {'EUR': 1}['CHF']",
    )
    facts = ["test_rounding", "tests/test_refund.py:3", "assert 2.67 == 2.68", "test_fake.py::test_inner PASSED"]
    facts += ["test_currency", "tests/test_refund.py:5", "KeyError: 'CHF'", "2 failed, 240 passed"]
    project.record("pytest-fail", "pytest -v", facts)
    project.record("pytest-colour", "python -m pytest -v --color=yes", ["test_rounding", "KeyError: 'CHF'"])
    project.record("pytest-parallel", "pytest -v -n 2", facts)

    body = ["    order = {{'id': {0}, 'lines': [1, 2, 3], 'currency': 'EUR'}}", "    total = sum(order['lines'])"]
    body += ["    assert total == 100 + {0}, 'order {0} is wrong'"]
    failing_lines = [line.format(index) for index in range(49) for line in ("def test_order_{0:02}():", *body)]
    project.write("tests/test_refund.py", *failing_lines)
    facts = [
        (f"test_order_{index:02}", f"test_refund.py:{4 * index + 4}:", f"order {index} is wrong") for index in range(49)
    ]
    for name, command in (("pytest-49", "pytest -v"), ("pytest-49-short", "pytest -v --tb=short")):
        project.record(name, command, [fact for test_facts in facts for fact in test_facts], noisy=False)

    project.write("tests/test_refund.py", "import os", "def test_hungry():", "    os.kill(os.getpid(), 9)")
    project.record("pytest-killed", "pytest -v", ["test_refund.py::test_hungry"])
    project.write("tests/test_refund.py", "import ledger")
    facts = ["tests/test_refund.py:1", "No module named 'ledger'", "1 error during collection"]
    project.record("pytest-collection", "pytest -v", facts, noisy=False)

    passing_tests = [f"    def test_rate_{index}(self): pass" for index in range(120)]
    failing_source = "    def test_zero(self): self.assertEqual(1, 0)"
    project.write("check_tax.py", "import unittest", "class Tax(unittest.TestCase):", failing_source, *passing_tests)
    facts = ["FAIL: test_zero", 'check_tax.py", line 3', "AssertionError: 1 != 0"]
    project.record("unittest-fail", "python -m unittest -v check_tax", facts)


def record_truncated_runs(project):
    """Record runs with so many failures that their tracebacks exceed the size limit."""
    cases = [
        (
            f"    def test_{index:02}(self):",
            f"        'Parses order {index}.'",
            f"        parse_{index}()" if index % 2 else "",
        )
        for index in range(50)
    ]
    helpers = [f"def parse_{index}(): json.loads(' ' * {index} + '?')" for index in range(50)]
    preamble = ("import json, unittest", *helpers, "class Orders(unittest.TestCase):")
    project.write("test_orders.py", *preamble, *(line for case in cases for line in case))
    facts = [
        fact
        for index in range(1, 50, 2)
        for fact in (f"test_{index:02}", f"{index + 2}, in parse_{index}", f"(char {index})")
    ]
    project.record("unittest-many", "python -m unittest -v", facts, noisy=False)
    project.record("pytest-native", "pytest --tb=native", facts, noisy=False)

    project.write("package.json", json.dumps({"scripts": {"test": "node --test --test-reporter=spec"}}))
    preamble = "const { test } = require('node:test'), assert = require('assert');"
    failing_source = [
        f"test('counts box {index}', () => assert.strictEqual({index}, {index + 100}));" for index in range(30)
    ]
    nested = "test('lists sizes', () => assert.deepStrictEqual({ sizes: [1, 'small'] }, { sizes: [1, 'large'] }));"
    project.write("box.test.js", preamble, *failing_source[:25], nested, *failing_source[25:])
    facts = [fact for index in range(30) for fact in (f"counts box {index} ", f"{index} !== {index + 100}")]
    project.record(
        "npm-node-many", "npm test", [*facts, "+     'small'", "-     'large'", "box.test.js:27:34"], noisy=False
    )


def record_npm(project):
    scripts = {"test": "jest --verbose", "test:vite": "vitest run --globals --reporter=verbose", "build": "tsc a.ts"}
    scripts["test:node"] = "node --test tap.js"
    tools = {"jest": "^29", "vitest": "^3", "typescript": "^5"}
    project.write("package.json", json.dumps({"name": "shop", "scripts": scripts, "devDependencies": tools}))
    project.record("npm-install", "npm install --loglevel=http --no-audit", ["added "])

    passing_tests = [
        f"test('adds up a basket of {index} items', () => expect({index}).toBe({index}));" for index in range(100)
    ]
    project.write("cart.test.js", *passing_tests)
    project.write("stock.test.js", *passing_tests)
    project.record("npm-jest-pass", "npm test", ["200 passed"])
    project.write("tax.test.js", "test('rounds the tax', () => {", "  expect(19.5).toBe(20);", "});")
    project.record(
        "npm-jest-fail", "npm test", ["rounds the tax", "tax.test.js:2:16", "Expected: 20", "Received: 19.5"]
    )
    facts = ["rounds the tax", "tax.test.js:2:16", "expected 19.5 to be 20"]
    project.record("npm-vitest-fail", "npm run test:vite", facts)

    preamble = "const { test } = require('node:test'), assert = require('assert');"
    passing_tests = [f"test('ships parcel {index}', () => {{}});" for index in range(100)]
    project.write("tap.js", preamble, "test('weighs a parcel', () => assert.equal(3, 4));", *passing_tests)
    project.record("npm-node-fail", "npm run test:node", ["weighs a parcel", "tap.js:2:", "3 == 4"])

    project.write("a.ts", "const price: number = 'free';")
    project.record("npm-build-fail", "npm run build", ["a.ts(1,7)", "not assignable to type 'number'"], noisy=False)


def record_cargo(project):
    crates = [f"part{index}" for index in range(20)]
    for crate in crates:
        project.write(f"{crate}/Cargo.toml", "[package]", f'name = "{crate}"', 'version = "0.1.0"', 'edition = "2021"')
        project.write(f"{crate}/src/lib.rs", "pub fn used() {}")
    dependencies = [f'{crate} = {{ path = "{crate}" }}' for crate in crates]
    package = ["[package]", 'name = "shop"', 'version = "0.1.0"', 'edition = "2021"']
    project.write("Cargo.toml", *package, "[dependencies]", *dependencies)
    passing_tests = [
        f"#[test] fn basket_of_{index}_adds_up() {{ assert_eq!({index}, {index}); }}" for index in range(150)
    ]
    project.write("src/lib.rs", *passing_tests)
    project.record("cargo-test-pass", "cargo test --offline", ["150 passed"])

    project.write("src/lib.rs", '#[test] fn rounds_tax() { assert_eq!(19, 20, "tax is off"); }', *passing_tests)
    project.record("cargo-test-fail", "cargo test --offline", ["rounds_tax", "src/lib.rs:1:", "tax is off", "left: 19"])

    unused = [f"pub fn step{index}() {{ let spare{index} = {index}; }}" for index in range(30)]
    project.write("src/lib.rs", *unused)
    project.record("cargo-warnings", "cargo clippy --offline", ["`spare29`", "src/lib.rs:30:"], noisy=False)
    project.write("src/lib.rs", 'pub fn price() -> u32 { "free" }')
    facts = ["E0308", "src/lib.rs:1:25", "expected `u32`, found `&str`"]
    project.record("cargo-build-fail", "cargo build --offline -v", facts)


def record_maven(project):
    versions = {"resources": "3.3.0", "compiler": "3.10.1", "surefire": "2.22.3"}
    plugin = "<plugin><artifactId>maven-{}-plugin</artifactId><version>{}</version></plugin>"
    debian_repository = "<id>central</id><url>file:///usr/share/maven-repo</url>"
    debian_repository += "<releases><checksumPolicy>ignore</checksumPolicy></releases>"
    project.write(
        "pom.xml",
        "<project><modelVersion>4.0.0</modelVersion><groupId>shop</groupId><artifactId>shop</artifactId>",
        "<version>1</version><properties><maven.compiler.release>17</maven.compiler.release>",
        "<project.build.sourceEncoding>UTF-8</project.build.sourceEncoding></properties>",
        f"<repositories><repository>{debian_repository}</repository></repositories>",
        f"<pluginRepositories><pluginRepository>{debian_repository}</pluginRepository></pluginRepositories>",
        "<dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.13.2</version>",
        "</dependency></dependencies><build><plugins>",
        *(plugin.format(*name_and_version) for name_and_version in versions.items()),
        "</plugins></build></project>",
    )

    def write_test_class(name, *body):
        method = ["  @org.junit.Test public void addsUp() {", *body, "  }"]
        project.write(f"src/test/java/{name}Test.java", f"public class {name}Test {{", *method, "}")

    for index in range(40):
        write_test_class(f"Cart{index}")
    command = "mvn -B -Dmaven.repo.local=../m2 test"
    project.record("maven-pass", command, ["Tests run: 40, Failures: 0", "BUILD SUCCESS"])
    write_test_class("Tax", '    org.junit.Assert.assertEquals("tax is off", 20, 19);')
    write_test_class("Stock", '    throw new IllegalStateException("no shelf");')
    facts = ["TaxTest.java:3", "tax is off expected:<20> but was:<19>", "StockTest.java:3", "no shelf", "BUILD FAILURE"]
    project.record("maven-fail", f"{command} -DtrimStackTrace=false", facts)
    write_test_class("Tax", '    int price = "free";')
    facts = ["TaxTest.java:[3,17]", "String cannot be converted to int"]
    project.record("maven-compile-fail", command, facts, noisy=False)


def record_make(project):
    for index in range(60):
        project.write(f"lib/part{index:02}.c", f"int part{index}(void) {{ return {index}; }}")
    project.write("Makefile", "all:", "\t$(MAKE) -C lib")
    flags = "CFLAGS = -O1 -g -Wall -Wextra -std=c11 -fPIC -DSHOP_VERSION=1 -I../include"
    archive = ["libshop.a: $(patsubst %.c,%.o,$(sort $(wildcard *.c)))", "\t$(AR) rcs $@ $^"]
    project.write("lib/Makefile", flags, *archive)
    project.record("make-pass", "make")
    project.write("lib/part07.c", "int part7(void) { int spare; return 7; }")
    project.write("lib/part50.c", "int part50(void) { return price; }")
    facts = [
        "part50.c:1:27: error:",
        "undeclared",
        "part07.c:1:23: warning:",
        "Entering directory",
        "part50.o] Error 1",
    ]
    project.record("make-fail", "make -B", facts)


def record_ruff(project):
    project.write("ruff.toml", "[lint]", "select = ['E', 'F']")
    project.write("shop.py", "PRICE = 1")
    project.record("ruff-pass", "ruff check", ["All checks passed"], noisy=False)
    facts = []
    for index in range(15):
        body = ["    subtotal = sum(line.price * line.count for line in order.lines)", "    discount = order.discount"]
        project.write(
            f"m{index}.py", "import os", "", "", "def total(order):", *body, f"    return subtotal * rate_{index}"
        )
        facts += [f"m{index}.py:1:8", f"m{index}.py:6:5", f"m{index}.py:7:23", f"Undefined name `rate_{index}`"]
    project.record("ruff-fail", "ruff check", [*facts, "F401", "`os` imported but unused", "Found 45 errors"])


def record_git(project):
    def write_sources(word, first_index=0):
        for index in range(first_index, 60):
            project.write(
                f"src/m{index}.py",
                *(f"line_{line_index} = {index}" for line_index in range(20)),
                f"END = '{word if index < 2 else ''}'",
            )

    git_with_identity = "git -c user.name=Dev -c user.email=dev@example.com"
    run_git(project.root, "init", "-q", "-b", "main")
    write_sources("base")
    project.write("package-lock.json", *(f'"package-{index}": "1.0.0",' for index in range(300)))
    run_git(project.root, "add", "-A")
    project.record("git-commit", f"{git_with_identity} commit -m Start", ["61 files changed"])
    project.record("git-clone", "git clone --progress --no-local . ../copy", ["Cloning into"])

    write_sources("small")
    project.record("git-diff-small", "git diff", noisy=False)
    project.record("git-status", "git status", ["src/m0.py"], noisy=False)
    project.write("package-lock.json", *(f'"package-{index}": "1.0.1",' for index in range(300)))
    project.record("git-diff-lock", "git diff", ["package-lock.json", "src/m1.py", "+END = 'small'", "-END = 'base'"])
    commit_all(project.root, "Raise the versions\n\nThe old ones leaked memory.")

    run_git(project.root, "switch", "-qc", "other")
    for branch, line in (("other", 0), ("main", 10)):
        run_git(project.root, "switch", "-q", branch)
        for path in project.root.glob("src/*.py"):
            path.write_text(path.read_text().replace(f"line_{line} =", f"{branch} =").replace("small", branch))
            commit_all(project.root, f"Rename a constant in {path.name}")
    project.record("git-log", "git log -62", ["The old ones leaked memory."], noisy=False)
    facts = ["Merge conflict in src/m0.py", "Merge conflict in src/m1.py", "Automatic merge failed"]
    project.record("git-merge-fail", f"{git_with_identity} merge other", facts)


if __name__ == "__main__":
    manifest = RECORDINGS / "runs.json"
    runs = json.loads(manifest.read_text()) if manifest.exists() else {}
    for recorder in (
        record_pytest,
        record_truncated_runs,
        record_npm,
        record_cargo,
        record_maven,
        record_make,
        record_ruff,
        record_git,
    ):
        if recorder.__name__.removeprefix("record_") in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as directory:
                root = Path(directory).resolve() / "shop"
                root.mkdir()
                recorder(Project(root, runs))
            rows = (f"{json.dumps(name)}: {json.dumps(run)}" for name, run in sorted(runs.items()))
            manifest.write_text("{\n" + ",\n".join(rows) + "\n}\n")
