"""What of a run anyone could fetch or build who can read the project's repository and has no credentials.

A thing is public only if each of its inputs is shown to be. Each method returns why it is not, or None if it is.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property

from pipeline.agent.pins import canonical
from pipeline.common import host_values
from pipeline.execution.state import Run, Used
from pipeline.model.plan import Job
from pipeline.model.record import BuiltImage
from pipeline.sources import anonymous
from pipeline.sources.uncommitted import uncommitted_paths


class Privacy:
    def __init__(self, run: Run) -> None:
        self._run, self._jobs = run, {job.id: job for job in run.plan.jobs}
        self._project_files = {entry.value for entry in run.plan.project.files.values()}
        # Each question goes to a server only once.
        self.of_repository, self.of_download = cache(self._of_repository), cache(self._of_download)
        self.of_step = cache(lambda step: _first(self._of_job(self._jobs[step])))
        self._of_image = cache(lambda key: self.of_image(key, run.outputs.images.get(key)))

    def _of_repository(self, url: str) -> str | None:
        if anonymous.serves_repository(url, self._run.checkout):
            return self._of_network
        return f"{url} is not on a server that gives it out without a login"

    def _of_download(self, name: str) -> str | None:
        download = self._run.plan.downloads[name]
        if download.sha256.lower() in self._project_files:
            return self._of_project
        if self._has_credentials(download.url) or not anonymous.serves_download(download):
            return f"the download {name} is not on a server that gives it out without a login"
        return self._of_network

    def _of_job(self, job: Job) -> Iterator[str | None]:
        run, step = self._run, job.step
        yield from (f"it uses the secret {name}" for name in (*step.secrets, *step.secret_files))
        yield from (f"it reads the mount {name}" for name in job.mounts)
        for name, value in job.env.items():
            if step.passes(name) and not (host_values.is_plain(name, value) or value == run.plan.project.commit):
                yield f"the value of {name} could be a secret"
        yield from (f"it needs {need}" for need in job.needed_ids if self.of_step(need))
        if result := run.outputs.results.get(job.id):
            yield run.outgoing.why_not_shared(result)
        yield self._of_project
        yield self._of_image(job.image)
        yield self._of_packages(job.image, run.outputs.used.get(job.id, Used()).wheel_pins)
        yield from map(self.of_download, job.downloads)
        for name in job.sources:
            source = run.resolved_sources.get(name)
            if source is None or source.local:
                yield f"this run did not fetch {name}"
            else:
                yield from (self.of_repository(repository.url) for repository in source.repositories)

    @cached_property
    def _of_project(self) -> str | None:
        """An earlier step of the CI job may have put anything into the checkout."""
        run = self._run
        if run.plan.project.commit is None:
            return "the project is not in a git repository"
        if paths := uncommitted_paths(run.checkout, run.plan.project.files, (), run.store):
            return f"{paths[0]} is not committed"
        return _first(self.of_repository(url) for _, url in anonymous.submodules(run.checkout))

    @cached_property
    def _of_network(self) -> str | None:
        network = self._run.network
        if self._has_credentials(*network.proxies.values(), *network.index.values(), *network.link_urls):
            return "this machine has a login for a package index or a proxy"
        return None

    def of_image(self, key: str, image: BuiltImage | None) -> str | None:
        recipe = self._run.plan.images[key]
        if self._of_network:
            return self._of_network
        if self._has_credentials(recipe.index_url or "", *recipe.extra_index_urls, *recipe.find_links):
            return "its image has a login for a package index"
        if re.search(r"(?im)^\s*FROM\s|--from=", recipe.dockerfile):
            return "its image copies from another image"
        if image is None or not self._run.runtime(key).has_public_base(recipe, image):
            return "it did not run on a base image that a registry gives out without a login"
        installed = (f"{name[4:]}=={version}" for name, version in image.packages.items() if name.startswith("pip:"))
        return self._of_packages(key, installed)

    def _of_packages(self, image: str, pins: Iterable[str]) -> str | None:
        """Nothing says where the files in a `find-links` folder came from, unless the project has committed them."""
        own = self._run.plan.images[image].linked_files
        files = [*self._run.network.linked_files(), *(n for n, e in own.items() if e.value not in self._project_files)]
        starts = tuple(canonical(pin.split()[0].replace("==", "-")) + "-" for pin in pins)
        return _first(f"it uses {file}, from a local folder" for file in files if canonical(file).startswith(starts))

    def _has_credentials(self, *urls: str) -> bool:
        return any(self._run.masker(url) != url for url in urls)


def _first(reasons: Iterable[str | None]) -> str | None:
    return next(filter(None, reasons), None)
