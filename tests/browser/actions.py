"""What a person does in the viewer, at a person's speed."""

from playwright.sync_api import expect

PHONE = {"width": 360, "height": 700}
_SEE_THE_EFFECT = """new Promise((seen) =>
    setTimeout(() => requestAnimationFrame(() => requestAnimationFrame(seen)), 50))"""
_SELECT = "element => getSelection().selectAllChildren(element)"


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def press(target, meanwhile=None):
    """Holds the mouse down on `target` while `meanwhile` runs, and a tenth of a second more."""
    mouse = target.page.mouse
    target.hover()
    mouse.down()
    if meanwhile:
        meanwhile()
    target.page.wait_for_timeout(100)
    mouse.up()
    target.page.evaluate(_SEE_THE_EFFECT)


def news(page, route, work):
    """For `press`: does `work`, and waits until the page has read `route` again because of it."""

    def happen():
        with page.expect_response(lambda response: route in response.url) as read:
            work()
        read.value.finished()
        page.evaluate(_SEE_THE_EFFECT)

    return happen


def wait_until_live(page):
    expect(page.locator("main")).not_to_have_attribute("aria-busy", "true")
    expect(page.locator("#connection")).to_have_text("Live")


def top_of(target):
    return target.evaluate("element => element.getBoundingClientRect().top")


def is_cut(target):
    return target.evaluate("element => element.scrollWidth > element.clientWidth")


class Place:
    """A reader who has scrolled to `text`, selected it, and has the focus on `control`."""

    def __init__(self, text, control=None):
        self._page = text.page
        text.evaluate("element => element.scrollIntoView({block: 'center'})")
        self._control = control and control.element_handle()
        if control:
            control.evaluate("element => element.focus({preventScroll: true})")
        text.evaluate(_SELECT)
        self._text = text.element_handle()
        self._top, self._selected = top_of(text), self._selection()
        assert self._selected

    def assert_kept(self):
        assert self._text.evaluate("element => element.isConnected")
        assert abs(top_of(self._text) - self._top) < 2
        assert self._selection() == self._selected
        if self._control:
            assert self._control.evaluate("element => element === document.activeElement")

    def _selection(self):
        return self._page.evaluate("getSelection().toString()")
