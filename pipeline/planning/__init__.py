"""From pipeline.toml, the checkout and the flags to a Plan, with no engine and no network.

`outline` chooses the jobs, `facts` reads what they need from disk, and `planner` joins the two. Only `facts` does I/O.
"""
