import warnings
from html import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from pi_web_access.extract.html import read_html
from pi_web_access.extract.jobs import ExtractionError

from tests.support.programs import DATA_DIRECTORY

with warnings.catch_warnings(action="ignore"):  # urllib3 warns about an extra that it does not need
    import trafilatura

URL = "https://docs.test/guide/page.html"
CODE = "def f():\n    if a < b:\n\n        return 1"
LINES = escape(CODE).split("\n")
PARSER = MarkdownIt("commonmark").enable("table")


def convert_to_markdown(body):
    return read_html(f'<meta name="generator" content="Sphinx"><body>{body}</body>', URL).text


def parse_fences(text):
    return [(token.info, token.content.removesuffix("\n")) for token in PARSER.parse(text) if token.type == "fence"]


def format_lines(template, separator=""):
    return separator.join(template.format(n=number, line=line) for number, line in enumerate(LINES, 1))


ESCAPED_CODE = escape(CODE)
LINE_NUMBERS = "1\n2\n3\n4"
CODE_BLOCKS = {
    "in a list": f'<ol><li>Do<ul><li>this:<pre><code class="language-py">{ESCAPED_CODE}</code></pre>'
    "</li></ul></li></ol>",
    "in a quote": f'<blockquote><pre data-lang="py">\n{ESCAPED_CODE}\n</pre></blockquote>',
    "in a link": f'<a href="/run"><code><pre class="lang-py">{ESCAPED_CODE}</pre></code></a>',
    "in a hidden tab": f'<div class="d-none"><pre class="lang-py">{ESCAPED_CODE}<button>Copy</button></pre></div>',
    "pygments table": f'<div class="highlight-py"><table><tr><td class="linenos"><pre>{LINE_NUMBERS}</pre>'
    f'</td><td class="code"><div class="highlight"><pre>{ESCAPED_CODE}</pre></div></td></tr></table></div>',
    "pygments inline": '<pre class="lang-py">'
    + format_lines('<span class="linenos">{n}</span>{line}', "\n")
    + "</pre>",
    "rouge": f'<pre><code class="language-py"><table><tr>'
    f'<td class="gutter gl"><pre class="lineno">{LINE_NUMBERS}</pre></td>'
    f'<td class="code"><pre>{ESCAPED_CODE}</pre></td></tr></table></code></pre>',
    "chroma": f'<table><tr><td><pre><span class="lnt">{LINE_NUMBERS}</span></pre></td>'
    f'<td><pre><code data-lang="py">{ESCAPED_CODE}</code></pre></td></tr></table>',
    "gist": '<table class="highlight lang-py">'
    + format_lines('<tr><td class="blob-num" data-line-number="{n}"></td><td class="blob-code">{line}</td></tr>')
    + "</table>",
    "doxygen": '<meta name="generator" content="Doxygen"><div class="lang-py"><div class="fragment">'
    + format_lines('<div class="line"><span class="lineno">  {n}</span>{line}</div>', "\n")
    + '<div class="ttc">A tooltip</div></div></div>',
    "styled code": f'<meta name="generator" content="GitBook"><div><code class="lang-py">{ESCAPED_CODE}</code></div>',
    "prism": f'<pre class="line-numbers language-py">{ESCAPED_CODE}</pre>',
    "docusaurus": '<pre class="language-py">' + format_lines('<div class="token-line">{line}<br></div>') + "</pre>",
    "styled lines": '<pre class="language-py">' + format_lines('<span class="line">{line}</span>') + "</pre>",
    "editor spaces": '<pre class="lang-py">'
    + ESCAPED_CODE.replace("    ", "&nbsp;" * 4).replace("\n", "<br>")
    + "</pre>",
    "windows": '<pre class="lang-py">' + ESCAPED_CODE.replace("\n", "\r\n") + "</pre>",
}


@pytest.mark.parametrize("kind", CODE_BLOCKS)
def test_code_is_fenced_exact_and_without_numbers(kind):
    text = read_html(f"<p>Before</p>{CODE_BLOCKS[kind]}<p>After</p>", URL).text
    assert parse_fences(text) == [("py", CODE)]
    assert "2" not in text
    assert text[:6] == "Before"
    assert text[-5:] == "After"


@settings(max_examples=150)
@given(
    st.text("ab`~|<&\\ \t\n#>-*", max_size=30).map(lambda middle: f" x{middle}y"),
    st.lists(
        st.sampled_from(["ul li", "ol li", "dl dd", "blockquote", "div", "details", "table tr td", "b"]), max_size=4
    ),
)
def test_arbitrary_code_is_preserved_in_arbitrary_nesting(code, wrappers):
    tags = " ".join(wrappers).split()
    body = (
        "".join(f"<{tag}>" for tag in tags)
        + f"```<pre>{escape(code)}</pre>z"
        + "".join(f"</{tag}>" for tag in tags[::-1])
    )
    assert parse_fences(convert_to_markdown(body)) == [("", code)]


def test_reference_page_keeps_every_term_and_example():
    entry = '<dl><dt id="f{n}">mod.__f{n}__(a)<a class="headerlink" href="#f{n}">¶</a></dt>'
    entry += "<dd><p>Does {n}.</p><pre>f({n})</pre></dd></dl>"
    entries = "".join(entry.format(n=index) for index in range(30))
    text = convert_to_markdown(
        f'<nav>Menu</nav><div role="main"><section id="navigation">{entries}</section></div><p>Footer</p>'
    )
    assert text == "\n\n".join(
        f"- mod.__f{index}__(a)\n\n  Does {index}.\n\n  ```\n  f({index})\n  ```" for index in range(30)
    )


def test_table_cells_keep_their_columns():
    text = convert_to_markdown(
        "<table><caption>Operators</caption><tr><th>A</th><th>B</th><th>C</th></tr>"
        "<tr><td rowspan=2><code>a|b</code></td><td>x | y</td><td><p>one</p><p>two<br>three</p></td></tr>"
        "<tr><td>2<sup>31</sup></td><td><pre>first\n  second</pre></td></tr>"
        "<tr><td colspan=2>wide</td><td></td></tr></table>"
    )
    assert text.splitlines() == [
        *("Operators", "", "| A | B | C |", "| --- | --- | --- |", r"| `a\|b` | x \| y | one two three |"),
        *("|  | 2^31 | [code 1] |", "| wide |  |  |", "", "[code 1]", "", "```", "first", "  second", "```"),
    ]


def test_only_line_number_columns_are_removed():
    assert "| 404 | Not found |" in convert_to_markdown(
        '<table><tr><td>404</td><td class="code">Not found</td></tr></table>'
    )
    literals = '<pre><span class="tok-num">1</span> + <span class="lineno">2</span></pre>'
    assert parse_fences(convert_to_markdown(literals)) == [("", "1 + 2")]
    assert parse_fences(convert_to_markdown('<pre class="line-numbers">1\n2</pre>')) == [("", "1\n2")]


def test_links_are_absolute_and_data_uris_are_removed():
    text = convert_to_markdown(
        '<h2 id="a"><a href="#a">Title</a></h2><a href="../x (1).html" title="t">x</a> <a href="javascript:f()">y</a> '
        '<img alt="chart" src="data:image/png;base64,AAAA"> <img alt="z" src="//cdn.test/z.png"> <a href="http://[">w</a>'
    )
    assert text == "## Title\n\n[x](https://docs.test/x%20%281%29.html) y chart ![z](https://cdn.test/z.png) w"
    assert "(https://cdn.test/v2/a)" in read_html('<base href="//cdn.test/v2/"><pre>x</pre><a href="a">a</a>', URL).text


def test_question_thread_keeps_code_answers_and_scores():
    text = read_html((DATA_DIRECTORY / "web_access" / "question.html").read_text(), URL).text
    assert parse_fences(text) == [("py", "xs = [1, 2]\nprint(xs.reverse())"), ("", "xs[::-1]")]
    for expected_text in ("Which version", "## Accepted answer\n\nScore: 40", "## Answer\n\nOr iterate backwards"):
        assert expected_text in text
    assert "FURNITURE" not in text


def test_blog_post_without_landmarks_keeps_text_and_comment_code():
    text = read_html((DATA_DIRECTORY / "web_access" / "blog.html").read_text(), URL).text
    assert [language for language, _ in parse_fences(text)] == ["python", ""]
    assert text.startswith("# Retrying well\n\nA request that fails")
    assert "Add some randomness" in text
    assert "FURNITURE" not in text


@pytest.mark.parametrize("post", ["<article>{}</article>", '<div class="post bg1"><div>{}</div></div>'])
def test_forum_thread_keeps_replies_without_code(post):
    question = "<p>The build has failed ever since the upgrade, and I cannot see why it would do so.</p>" * 4
    posts = [f"{question}<pre>make all</pre>", "Clear the cache.", "Thanks!"]
    text = read_html(f"<body><div>{''.join(map(post.format, posts))}</div></body>", URL).text
    assert text.endswith("```\n\nClear the cache.\n\nThanks!")


def test_article_is_extracted_by_trafilatura():
    paragraph = (
        '<p>The harbour was rebuilt over {} years, says <a href="https://news.test/r">a report</a>, at some cost.</p>'
    )
    paragraphs = "".join(map(paragraph.format, range(9)))
    page = f"<html><body><div>Menu</div><article><h1>Harbour</h1>{paragraphs}</article></body></html>"
    assert read_html(page, URL).text == trafilatura.extract(page, output_format="markdown", include_links=True)


@pytest.mark.parametrize(
    ("page", "expected_message"),
    [
        ("", "empty"),
        ("<body> </body>", "no text"),
        ('<title>a.test</title><p>Please wait</p><script src="//ct.captcha-delivery.com/c.js"></script>', "challenge"),
        ("<body><noscript>Enable JavaScript.</noscript><p>Loading…</p><script></script>", "empty shell"),
        ('<meta http-equiv="Refresh" content="0; URL=../new.html">', "forwards to https://docs.test/new.html"),
        ("<div>" * 3000 + "<pre>deep</pre>", "2,048 deep"),
    ],
    ids=lambda value: value[:20],
)
def test_page_without_content_raises_specific_error(page, expected_message):
    with pytest.raises(ExtractionError, match=expected_message):
        read_html(page, URL)


def test_malformed_and_unusual_html_is_converted():
    assert "_cf_chl_opt" in read_html("<title>Just a moment</title><pre>_cf_chl_opt</pre>", URL).text
    assert convert_to_markdown("<p>a\x0cb&#1;c\0</p></body></html><p>late</p>") == "abc\n\nlate"
    assert read_html("<title>No body</title><main><h2>A</h2><pre>b</pre></main>", URL).text == "## A\n\n```\nb\n```"
    assert convert_to_markdown("<form><h1>All in a form</h1><p>Text</p></form>") == "# All in a form\n\nText"
    assert convert_to_markdown("<div><pre>a</pre></div><pre>b<pre>c</pre></pre>").count("```") == 4


KATEX_HTML = (
    '<span class="katex"><span class="katex-mathml"><math><semantics><msup><mi>n</mi><mn>2</mn></msup>'
    '<annotation encoding="application/x-tex">n^2</annotation></semantics></math></span>'
    '<span class="katex-html" aria-hidden="true">n2</span></span>'
)


@pytest.mark.parametrize(
    ("formula", "tex"),
    [
        (KATEX_HTML, "n^2"),
        ('<span class="mwe-math-element"><math alttext="a_b"><mi>a</mi></math><img src="/a.svg"></span>', "a_b"),
        ('<script type="math/tex; mode=display">a < b</script>', "a < b"),
        ("<math><mfrac><mn>1</mn><msup><mn>2</mn><mn>31</mn></msup></mfrac></math>", r"\frac{1}{2^{31}}"),
    ],
)
def test_formula_is_written_once_as_tex(formula, tex):
    assert convert_to_markdown(f"<p>It takes {formula} steps.</p>") == f"It takes ${tex}$ steps."
    article = f"<article><p>{'Sorting is a well studied problem. ' * 20}It takes {formula} steps.</p></article>"
    assert read_html(article, URL).text.endswith(f"It takes ${tex}$ steps.")


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ('<td><svg></svg><span class="sr-only">Yes</span>', "Yes"),
        ('<td><svg aria-label="Yes"><path/></svg>', "Yes"),
        ("<td><svg><title>Yes</title></svg>", "Yes"),
        ('<td><i class="fa fa-check" title="Yes"></i>', "Yes"),
        ('<td>Yes <svg aria-label="Copy"></svg><button>Copy</button>', "Yes"),
        ('<td class="d-none">Yes', "Yes"),
        ('<td class="tags"><a href="/net">net</a>', "[net](https://docs.test/net)"),
    ],
)
def test_cell_keeps_its_value_and_its_column(cell, value):
    text = convert_to_markdown(f"<table><tr><th>Name<th>Linux<th>Since<tr><td>poll{cell}<td>3.4</table>")
    assert text.endswith(f"| poll | {value} | 3.4 |")


def test_inline_buttons_and_task_checkboxes_are_kept():
    tasks = '<ul><li><input type="checkbox" disabled checked> Ship<li><input type="checkbox" disabled> Test</ul>'
    sentence = '<p>Press <button>Save</button> once<span class="d-none d-md-inline"> a day</span>.</p>'
    assert convert_to_markdown(sentence + tasks) == "Press Save once a day.\n\n- [x] Ship\n- [ ] Test"
