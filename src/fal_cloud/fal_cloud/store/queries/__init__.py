"""Named queries, one module per subject: plain functions whose first parameter is the session.

Statements on a hot path are module constants, since building one takes several times as long as running it.
"""
