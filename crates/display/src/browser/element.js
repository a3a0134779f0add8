// What is done in a page to one of its nodes, which is `this`. A string that comes back says why it cannot be.
function (job, given) {
  const element = this.nodeType === Node.TEXT_NODE ? this.parentElement ?? this.parentNode?.host : this;
  if (!this.isConnected || !this.ownerDocument.defaultView || !element) return "stale";
  const isDisabled = element.matches(":disabled") || element.closest("[aria-disabled=true]");
  const changed = target => {
    for (const kind of ["input", "change"]) target.dispatchEvent(new Event(kind, { bubbles: true, composed: true }));
  };
  const within = (inner, outer) => {
    for (let node = inner; node; node = node.assignedSlot ?? node.parentNode ?? node.host) if (node === outer) return true;
  };
  // Gives what lies over the middle of the largest part that shows.
  const obstacle = (node, owner) => {
    const range = node.ownerDocument.createRange();
    range.selectNode(node);
    const boxes = node === owner ? node.getClientRects() : range.getClientRects();
    const middle = (low, high, most) => (Math.max(low, 0) + Math.min(high, most)) / 2;
    const box = [...boxes].sort((a, b) => b.width * b.height - a.width * a.height).find(it => it.width >= 1 && it.height >= 1 && it.right > 0 && it.bottom > 0);
    if (!box) return "it is not shown";
    const hit = owner.getRootNode().elementFromPoint(middle(box.left, box.right, innerWidth), middle(box.top, box.bottom, innerHeight));
    if (within(hit, owner) || within(node, hit) && hit.matches("a, button, label") || hit?.closest("label")?.control === owner) return;
    return hit ? `it is covered by <${hit.localName}${hit.id && "#" + hit.id}> ${JSON.stringify((hit.innerText ?? "").slice(0, 60))}` : "it is out of view";
  };

  const jobs = {
    // Gives how many files it takes, with 2 for several.
    check: () => element.matches("input[type=file]") ? (element.multiple ? 2 : 1) : 0,
    holds: () => {
      const field = element.closest("label")?.control ?? element;
      return !field.matches("input, textarea") || field.value === given.replaceAll("\r\n", "\n");
    },
    // Gives the node to point at. A box that is drawn by its label is used through that.
    aim: () => {
      if (given && isDisabled) return "it is disabled";
      if (element.matches("select:not([multiple], [size]) option")) return "it is chosen with the action select";
      const why = obstacle(this, element), label = element.labels?.[0];
      if (label && element.offsetWidth < 4 && !obstacle(label, label)) return label;
      if (!why) return this;
      (label ?? element).scrollIntoView({ block: "center", inline: "center", behavior: "instant" });
      return !obstacle(this, element) ? this : label && !obstacle(label, label) ? label : why;
    },
    focus: () => {
      const target = element.closest("label")?.control ?? element;
      target.focus();
      const active = target.getRootNode().activeElement;
      return within(active, target) || active?.isContentEditable && within(target, active) ? 0 : "it does not take the focus";
    },
    // Gives 1 where the text is yet to be typed, over all that is now selected.
    fill: () => {
      const field = element.closest("label")?.control ?? element;
      if (isDisabled || field.readOnly) return "it is disabled or read-only";
      if (/^(date|time|datetime-local|month|week|color|range)$/.test(field.type)) {
        const before = field.value;
        field.value = given;
        if (field.value !== given.toLowerCase() && field.value !== given) {
          field.value = before;
          return `an input of type ${field.type} does not take that value`;
        }
        return changed(field), 0;
      }
      const isField = field.matches("textarea, input:not([type=checkbox], [type=radio], [type=file], [type=button], [type=submit], [type=reset], [type=image])");
      if (!isField && !field.isContentEditable) return "it takes no text";
      let host = field;
      while (!isField && host.parentElement?.isContentEditable) host = host.parentElement;
      host.focus();
      if (!host.matches(":focus-within")) return "it does not take the focus";
      return isField ? field.select() : getSelection().selectAllChildren(field), 1;
    },
    select: () => {
      const list = element.closest("select") ?? element.closest("label")?.control;
      if (!list?.options) return "it is no <select>; click it, and then the option";
      if (list.disabled) return "it is disabled";
      if (given.length !== 1 && !list.multiple) return "it takes one option";
      const options = [...list.options], tidy = words => words.trim().replace(/\s+/g, " ");
      const find = wanted => options.find(it => tidy(it.label) === tidy(wanted)) ?? options.find(it => it.value === wanted);
      const bad = given.find(wanted => !find(wanted) || find(wanted).matches(":disabled"));
      if (bad !== undefined) return `it has no option ${JSON.stringify(bad)} that can be chosen`;
      const chosen = given.map(find);
      list.focus();
      for (const option of options) option.selected = chosen.includes(option);
      return changed(list), 0;
    },
  };
  return jobs[job]();
}
