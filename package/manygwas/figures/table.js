// A searchable, sortable table that holds only one page of rows in the document.
"use strict";

const PAGE_ROWS = 8;
const collator = new Intl.Collator("en", { numeric: true });

function child(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

/**
 * A column has a `title` and `values`, which sort it. It may have `text(row)` for its cells, be a
 * `number`, or be `searched`. `onPick` gets the row that the reader chose.
 */
class Listing {
  constructor(parent, hint, columns, onPick) {
    Object.assign(this, { columns, onPick, page: 0, picked: null });
    this.order = indices(columns[0].values);
    const searched = columns.filter((column) => column.searched);
    this.keys = this.order.map((row) =>
      searched.map((column) => this.text(column, row)).join("\n").toLowerCase());

    const controls = child(parent, "div", { className: "controls" });
    this.search = child(controls, "input", { type: "search", placeholder: hint, ariaLabel: hint });
    this.search.oninput = () => this.filter();
    this.count = child(controls, "span", { className: "note" });
    this.back = child(controls, "button", { textContent: "Previous", onclick: () => this.turn(-1) });
    this.on = child(controls, "button", { textContent: "Next", onclick: () => this.turn(1) });
    const table = child(parent, "table");
    const head = child(child(table, "thead"), "tr");
    this.heads = columns.map((column) => {
      const cell = child(head, "th", { className: column.number ? "number" : "" });
      child(cell, "button", { textContent: column.title, onclick: () => this.sort(column.title) });
      return cell;
    });
    this.body = child(table, "tbody");
  }

  text(column, row) {
    if (column.values[row] === null) return "–";
    if (column.text) return column.text(row);
    return column.number ? whole(column.values[row]) : String(column.values[row]);
  }

  /** Numbers start with the largest, a second call reverses, and empty cells are always last. */
  sort(title) {
    const place = this.columns.findIndex((column) => column.title === title);
    const { values, number } = this.columns[place];
    const before = this.heads[place].ariaSort;
    const sign = (before ? before === "ascending" : number) ? -1 : 1;
    for (const head of this.heads) head.ariaSort = null;
    this.heads[place].ariaSort = sign > 0 ? "ascending" : "descending";
    this.order.sort((first, second) => {
      const [a, b] = [values[first], values[second]];
      if (a === null || b === null) return (a === null) - (b === null);
      return sign * (typeof a === "number" ? a - b : collator.compare(a, b)) || first - second;
    });
    this.filter();
  }

  filter() {
    const words = this.search.value.toLowerCase().split(/\s+/);
    this.rows = this.order.filter((row) => words.every((word) => this.keys[row].includes(word)));
    this.page = 0;
    this.draw();
  }

  turn(pages) {
    this.page += pages;
    this.draw();
  }

  /** Choose a row, and turn to its page. */
  pick(row) {
    if (!this.rows.includes(row)) {
      this.search.value = "";
      this.filter();
    }
    const focused = this.body.contains(document.activeElement);
    this.picked = row;
    this.page = Math.floor(this.rows.indexOf(row) / PAGE_ROWS);
    this.draw();
    if (focused) this.body.querySelector(".picked").focus({ preventScroll: true });
    return this.onPick(row);
  }

  draw() {
    const first = this.page * PAGE_ROWS;
    const shown = this.rows.slice(first, first + PAGE_ROWS);
    this.count.textContent = shown.length
      ? `${whole(first + 1)}–${whole(first + shown.length)} of ${whole(this.rows.length)}`
      : "Nothing matches";
    this.back.disabled = first === 0;
    this.on.disabled = first + PAGE_ROWS >= this.rows.length;
    this.body.replaceChildren();
    for (const row of shown) {
      const line = child(this.body, "tr", {
        className: row === this.picked ? "picked" : "",
        tabIndex: 0,
        onclick: () => this.pick(row),
        onkeydown: (event) => void (event.key === "Enter" && this.pick(row)),
      });
      for (const column of this.columns) {
        const text = this.text(column, row);
        child(line, "td", { textContent: text, title: text, className: column.number ? "number" : "" });
      }
    }
  }
}
