"""The names of a package's files."""

PLAN = "plan.yaml"
TRACE = "trace.jsonl"
RESULT = "result.json"
ENVIRONMENT = "environment.json"
REPORT = "report.html"
README = "README.txt"
CHECKSUMS = "SHA256SUMS"
CA_FILE = "target-ca.pem"
RECORDS = "records"
QUALITY = "quality"

# In lower case, since some file systems ignore case.
RESERVED = {
    name.lower()
    for name in (
        *(PLAN, TRACE, RESULT, ENVIRONMENT, REPORT),
        *(README, CHECKSUMS, CA_FILE, RECORDS, QUALITY),
    )
}


def quality_file(task_type: str, what: str) -> str:
    return f"{QUALITY}/{task_type}.{what}"
