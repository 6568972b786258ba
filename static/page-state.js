// What a person has done to a page: typed text, open folds, focus and scroll. It is carried over when HTML is replaced.

const STATEFUL = "input:not([type=hidden]), textarea, select, details, summary, button, a[href], [tabindex]";
const FIELDS = "input:not([type=hidden], [type=password], [type=file], [name*=secret]), textarea, select";
const HIDDEN = "input[type=hidden]:not([name=csrfmiddlewaretoken])";
// These say what state a form was filled in against, and not what it is about.
const STATE = "[name=form_stamp], [name=seen], [name=deployment], [name=blocker]";

const isTick = (field) => field.type === "checkbox" || field.type === "radio";
const isText = (field) => field.type === "text" || field.type === "textarea";
export const user = () => document.querySelector("main")?.dataset.user;

function isChanged(field) {
  if ("typed" in field.dataset) return true;
  if (isTick(field)) return field.checked !== field.defaultChecked;
  if (!field.options) return field.value !== field.defaultValue;
  return field.selectedIndex !== Math.max([...field.options].findIndex((option) => option.defaultSelected), 0);
}

/** Names each form by its address. Of several with one address, such as one for each member, it adds what each is about. */
function formNames() {
  const forms = [...document.forms];
  const addresses = forms.map((form) => form.getAttribute("action"));
  const about = (form) => [...form.querySelectorAll(`${HIDDEN}:not(${STATE})`)].map(({ value }) => value);
  const isShared = (address) => addresses.indexOf(address) !== addresses.lastIndexOf(address);
  return new Map(forms.map((form, place) => [form, [addresses[place], ...(isShared(addresses[place]) ? about(form) : [])].join(" ")]));
}

/** Maps the page's elements by keys that stay the same when the server renders them again. */
function keyed(selector = STATEFUL) {
  const [counts, forms] = [new Map(), formNames()];
  const entries = [...document.querySelectorAll(selector)].map((element) => {
    const form = element.form ?? element.closest("form");
    const label = element.matches("details") ? element.querySelector("summary") : element.matches("a, button, summary") && element;
    const name = element.getAttribute("name") ?? element.getAttribute("href") ?? (label ? label.textContent.replace(/[\d\s,.]+/g, "") : "");
    const own = element.getAttribute("id") ?? [element.tagName, name, isTick(element) && element.value].join(" ");
    const kind = `${forms.get(form)} ${own}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return [`${kind} ${counts.get(kind)}`, element];
  });
  return new Map(entries);
}

/** Returns the values that differ from the server's, as plain data. It never holds a password. */
function typedValues() {
  const changed = [...keyed(FIELDS)].filter(([, field]) => isChanged(field));
  const values = changed.map(([key, field]) => ({ key, value: field.value, checked: field.checked, isText: isText(field) }));
  return { user: user(), values };
}

export const hasTypedText = () => typedValues().values.some(({ value, isText }) => isText && value.trim());

/** Puts values back for the user who typed them. Returns the fields that it filled, and the texts whose fields are gone. */
function restoreValues(typed) {
  const [present, fields, lost] = [keyed(FIELDS), [], []];
  for (const { key, value, checked, isText } of typed.user === user() ? typed.values : []) {
    const field = present.get(key);
    if (field) fields.push(field);
    if (field && isTick(field)) field.checked = checked;
    else if (field && field.value !== value) field.value = value;
    else if (!field && isText && value.trim()) lost.push(value);
  }
  return { fields, lost };
}

/** Returns what was typed on the page, with the hidden fields of the form that is being sent. */
export function draftOf(form) {
  const hidden = [...keyed(HIDDEN)].filter(([, field]) => field.form === form).map(([key, { value }]) => [key, value]);
  return { ...typedValues(), hidden };
}

/** Fills the page in from a draft. Its form then acts on what its author saw, and the server refuses that if it is out of date. */
export function restoreDraft(draft) {
  const [restored, hidden] = [restoreValues(draft), keyed(HIDDEN)];
  for (const [key, value] of draft.user === user() ? draft.hidden : []) {
    if (hidden.has(key)) hidden.get(key).value = value;
  }
  for (const fold of document.querySelectorAll("details")) {
    fold.open ||= restored.fields.some((field) => fold.contains(field));
  }
  return restored;
}

/** Notes what was entered. The function that it returns carries that over to the same form, shown again with its errors. */
export function rememberEntries() {
  const [{ values }, files] = [typedValues(), keyed("[type=file]")];
  return () => {
    // The server has put the text back, which would make it look like the server's own.
    const fields = keyed(FIELDS);
    for (const { key } of values) fields.get(key)?.setAttribute("data-typed", "");
    for (const [key, field] of keyed("[type=file]")) field.files = files.get(key)?.files ?? null;
  };
}

const SUBJECT = "input[type=hidden]:not([name=csrfmiddlewaretoken], [name=form_stamp]), select";
const subjectOf = (form) => [...form.elements].filter((field) => field.matches(SUBJECT));

/**
 * Notes what each begun form acts on: its hidden fields and its choices. The function that it returns puts them back, so
 * that the form acts on what was on screen when it was begun. If that is out of date, the server refuses it.
 */
function rememberSubjects() {
  const begun = [...keyed(FIELDS)].filter(([, field]) => field.form && (isChanged(field) || field === document.activeElement));
  const forms = new Map(begun.map(([key, { form }]) => [form, { key, values: subjectOf(form).map(({ name, value }) => ({ name, value })) }]));
  return () => {
    const fields = keyed(FIELDS);
    for (const { key, values } of forms.values()) {
      const twin = fields.get(key)?.form;
      const unset = twin ? subjectOf(twin) : [];
      for (const { name, value } of values) {
        const place = unset.findIndex((field) => field.name === name);
        if (place >= 0) unset.splice(place, 1)[0].value = value;
      }
    }
  };
}

/** Notes the page's state. The function that it returns restores it, and gives the texts whose fields are gone. */
export function rememberPage() {
  const [typed, focused, scroll] = [typedValues(), document.activeElement, [scrollX, scrollY]];
  const restoreSubjects = rememberSubjects();
  const caret = [focused.selectionStart, focused.selectionEnd, focused.selectionDirection];
  const before = [...keyed()].map(([key, element]) => {
    const offsets = element.matches("[tabindex], textarea") ? [element.scrollLeft, element.scrollTop] : null;
    return { key, element, offsets };
  });
  return () => {
    restoreSubjects();
    const [{ lost }, now] = [restoreValues(typed), keyed()];
    for (const { key, element, offsets } of before) {
      const twin = now.get(key);
      if (!twin || (twin === element && element !== focused)) continue;
      if (twin.matches("details")) twin.open = element.open;
      if (offsets) twin.scrollTo(...offsets);
      if (element !== focused) continue;
      twin.focus({ preventScroll: true });
      if (twin !== element && typeof caret[0] === "number") twin.setSelectionRange(...caret);
    }
    if (scrollY !== scroll[1]) scrollTo(...scroll);
    return lost;
  };
}
