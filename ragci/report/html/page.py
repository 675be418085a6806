"""Renders a view as one HTML file."""

import io
from html import escape

from ragci.report.terminal import print_view
from ragci.report.view import View


def render_html(view: View, max_trace_bytes: int) -> str:
    text = io.StringIO()
    print_view(view, text, plain=True)
    return f'<!doctype html><meta charset="utf-8"><pre>{escape(text.getvalue())}</pre>\n'
