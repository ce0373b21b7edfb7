const PAGE = 100;
const tests = JSON.parse(document.getElementById("data").textContent);
const search = document.getElementById("search");
const haystack = tests.map(([id, step, verdict]) => `${id} ${step} ${verdict}`.toLowerCase());

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function row([id, step, verdict, seconds]) {
  return element("tr", "",
    element("td", "", element("span", `status ${verdict}`, verdict)),
    element("td", "", element("code", "", id)),
    element("td", "dim name", step),
    element("td", "number", `${seconds.toFixed(2)}s`));
}

function show() {
  const words = search.value.toLowerCase().split(/\s+/);
  const found = tests.filter((_, index) => words.every((word) => haystack[index].includes(word)));
  document.getElementById("rows").replaceChildren(...found.slice(0, PAGE).map(row));
  const shown = found.length > PAGE ? `, of which the first ${PAGE} are shown` : "";
  document.getElementById("found").textContent = `${found.length} of ${tests.length} tests${shown}`;
}

search.value = new URLSearchParams(location.search).get("tests") ?? "";
search.addEventListener("input", show);
show();
