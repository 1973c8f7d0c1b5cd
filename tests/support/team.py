"""Accounts for tests of a shared server."""

from contextlib import closing

from storage.accounts import AccountStore
from storage.db.database import Database
from vlmdiff.auth.accounts import PASSWORD_REALM

PASSWORD = "correct horse battery"


def add_accounts(app, **roles):
    """Make accounts on a running App, as name=role. Returns, by name, the headers of an API token."""
    with closing(
        Database(app.env.get("VLMDIFF_DATABASE_URL") or app.folder / "home" / "runs.db")
    ) as database:
        accounts = AccountStore(database)
        for name, role in roles.items():
            accounts.add(name, role, PASSWORD)
        return {name: bearer(accounts.issue(PASSWORD_REALM, name, "token", 1)) for name in roles}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


async def log_in(page, name):
    """On the log-in page."""
    await page.get_by_label("Name").fill(name)
    await page.get_by_label("Password").fill(PASSWORD)
    await page.get_by_role("button", name="Log in").click()


async def visit(page, app, name, path):
    """Open a page as that person, with a session of their own."""
    secret = AccountStore(app.store.database).issue(PASSWORD_REALM, name, "session", 1)
    await page.context.add_cookies([{"name": "vlmdiff_session", "value": secret, "url": app.url}])
    await page.goto(f"{app.url}/{path}")
