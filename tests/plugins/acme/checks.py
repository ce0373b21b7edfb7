from pipeline.steps.check import results


def no_notes(subject):
    notes = [f"{name} is not meant for users" for name in subject.package.members if name.endswith("NOTES")]
    return results.judged("no-notes", notes, "it holds no notes")
