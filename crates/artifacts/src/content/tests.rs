use super::*;

const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR\0\0\0\x01\0\0\0\x01\x08\0\0\0\0\x3a\x7e\x9b\x55\
    \0\0\0\x0aIDAT\x78\x9c\x63\x60\0\0\0\x02\0\x01\x48\xaf\xa4\x71\0\0\0\0IEND\xae\x42\x60\x82";
const JPEG: &[u8] = b"\xff\xd8\xff\xe0\0\x04ab\xff\xc0\0\x0b\x08\0\x02\0\x03\x01\x01\x11\0\xff\xda\0\x02data\xff\xd9";
const WEBP: &[u8] = b"RIFF\x1a\0\0\0WEBPVP8L\x0d\0\0\0\x2f\0\0\0\x10\x07\x10\x11\x11\x88\x88\xfe\x07\0";

fn failed(format: Format, bytes: impl AsRef<[u8]>) -> Option<Check> {
    format.check(bytes.as_ref()).err().map(|fault| fault.check)
}

#[track_caller]
fn judges(format: Format, wrap: impl Fn(&str) -> Vec<u8>, inert: &[&str], active: &[&str]) {
    inert.iter().for_each(|text| assert_eq!(format.check(&wrap(text)), Ok(()), "{text}"));
    active.iter().for_each(|text| assert_eq!(failed(format, wrap(text)), Some(Check::Active), "{text}"));
}

#[test]
fn an_image_passes_only_whole_and_under_its_own_type() {
    let images = [(Format::Png, PNG), (Format::Jpeg, JPEG), (Format::Webp, WEBP)];
    for (format, bytes) in images {
        for (other, _) in images {
            assert_eq!(failed(other, bytes), (other != format).then_some(Check::Type));
        }
        (0..bytes.len() - 1).for_each(|end| assert_eq!(failed(format, &bytes[..end]), Some(Check::Type), "{end}"));
        assert_eq!(identify("no-extension", bytes), (format.mime(), true));
    }
    assert_eq!(failed(Format::Png, [PNG, b"<script>"].concat()), Some(Check::Type));
    assert_eq!(failed(Format::Png, [&PNG[..16], &[0xff; 8], &PNG[24..]].concat()), Some(Check::Size));
    assert_eq!(identify("fake.png", b"text"), (BYTES, false));
}

#[test]
fn text_formats_refuse_what_is_not_theirs() {
    for format in [Format::Svg, Format::Csv, Format::Json, Format::Markdown, Format::Notebook, Format::Pdf] {
        assert_eq!(failed(format, PNG), Some(Check::Type), "{format:?}");
    }
    for (format, text) in
        [(Format::Json, "{"), (Format::Notebook, "{}"), (Format::Svg, "<html/>"), (Format::Svg, "<svg><g>")]
    {
        assert_eq!(failed(format, text), Some(Check::Type), "{text}");
    }
    assert_eq!(failed(Format::Json, "\u{feff}[1]"), None);
    assert!(Format::Csv.check(b"\xff\xfea\0").unwrap_err().reason.contains("UTF-16"));
}

#[test]
fn a_drawing_may_not_run_or_fetch() {
    let prologue =
        r#"<?xml version="1.0" encoding="utf-8"?><!DOCTYPE svg PUBLIC "-//W3C//DTD SVG 1.1//EN" "svg11.dtd">"#;
    let inert = [
        r##"<use xlink:href="#a" clip-path="url(#b)" style="fill: url(&quot;#c&quot;)"/>"##,
        r#"<image href="data:image/png;base64,AA"/><a href="https://example.com"><text>url(x) onload=</text></a>"#,
        r#"<style>*{stroke-linecap: butt}</style><g aria-label="f(\alpha)"/>"#,
    ];
    let active = [
        "<x:script/>",
        "<foreignObject/>",
        r#"<g onLoad="x"/>"#,
        r#"<image href="/etc/hostname"/>"#,
        r#"<use href="data:image/svg+xml,x"/>"#,
        r#"<a href="&#106;avascript:x"/>"#,
        r#"<set attributeName="xlink:href" to="x"/>"#,
        r#"<h:img xmlns:h="http://www.w3.org/1999/xhtm&#108;"/>"#,
        r#"<g fill="u&#x72;l(//example.com)"/>"#,
        "<style>@im<![CDATA[port]]> 'x';</style>",
    ];
    judges(Format::Svg, |body| format!("{prologue}<svg>{body}</svg>").into(), &inert, &active);
    let before = [r#"<!DOCTYPE svg [<!ENTITY a "b">]>"#, r#"<?xml-stylesheet href="x"?>"#];
    judges(Format::Svg, |start| format!("{start}<svg/>").into(), &["<!-- x -->"], &before);
}

#[test]
fn a_report_may_quote_a_script_but_not_hold_one() {
    let inert = [
        "`<script>` and\n```html\n<script>x</script>\n```",
        "if a <b and only=1, JavaScript: a language",
        "<details open><img src=\"artifact://a.png\" alt=\"a > b\"></details> <https://example.com>",
    ];
    let active = [
        "<SCRIPT>x</SCRIPT>",
        "<div>\n`<script>`",
        "<img alt=\">\" onerror = x>",
        "<img src='https://example.com/x'>",
        "[a](java&#115;cript:x)",
        "[a]: <javascript:x>",
        "<a href=\"java\tscript:x\">",
        "<style>@import 'x'</style>",
    ];
    judges(Format::Markdown, |text| text.into(), &inert, &active);
}

#[test]
fn a_notebook_may_have_code_but_no_output_that_runs() {
    let inert = [
        r#""cell_type": "code", "source": ["<script>"]"#,
        r#""cell_type": "code", "outputs": [{"data": {"text/html": ["<style scoped>a{}</style>", "<table>"]}}, {}]"#,
    ];
    let active = [
        r#""cell_type": "markdown", "source": "<script>""#,
        r#""cell_type": "code", "outputs": [{"data": {"text/html": ["<scr", "ipt>"]}}]"#,
        r#""cell_type": "code", "outputs": [{"data": {"application/javascript": "x"}}]"#,
    ];
    judges(Format::Notebook, |cell| format!(r#"{{"nbformat": 4, "cells": [{{{cell}}}]}}"#).into(), &inert, &active);
}

#[test]
fn a_pdf_is_searched_also_where_it_is_packed() {
    let (inert, active) = (["<</S/GoTo>>", "<</S/URI>>"], ["<</S/JavaScript>>", "<</S /L#61unch>>"]);
    judges(Format::Pdf, |object| format!("%PDF-1.4\n{object}\n%%EOF").into(), &inert, &active);
    let holding = |stream: &[u8]| [b"%PDF-1.5\n<</Type/ObjStm>>stream\r\n", stream, b"\nendstream\n%%EOF"].concat();
    let packed = |object: &str| holding(&miniz_oxide::deflate::compress_to_vec_zlib(object.repeat(9).as_bytes(), 6));
    judges(Format::Pdf, packed, &inert, &active);
    assert_eq!(failed(Format::Pdf, holding(b"\xffencrypted")), Some(Check::Active));
}

#[test]
fn a_table_may_have_signs_and_sums_but_no_formula_that_reaches_out() {
    let inert = ["-1.5,+2,@name,=SUM(A1:A2)", "see hyperlink(x)"];
    judges(Format::Csv, |row| row.into(), &inert, &["a,=cmd|' /C calc'!A0", "a;\"=HYPERLINK(\"\"x\"\")\""]);
}

#[test]
fn no_repetition_takes_time_in_its_square() {
    for unit in ["<a ", "<a b=\"", "<a b='x\"", "`", "` ``", "\\`", "](", "&", "<style>", "/ObjStm ", "=", "<g>"] {
        let text = format!("%PDF-%%EOF{}", unit.repeat(50_000));
        let began = std::time::Instant::now();
        [Format::Markdown, Format::Pdf, Format::Csv].into_iter().for_each(|format| _ = failed(format, &text));
        assert!(began.elapsed().as_secs() < 10, "{unit}");
    }
}
