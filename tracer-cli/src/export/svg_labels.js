// This goes into each flamegraph after inferno's script. It replaces that one's labelling, which cuts a name at its end.

window.update_text_for_elements = (groups) => {
  const graphWidth = document.getElementById("frames").getAttribute("width");
  const letter = window.known_font_width || window.fontsize * window.fontwidth;
  for (const group of groups) {
    const [box, label] = [group.querySelector("rect"), group.querySelector("text")];
    const room = Math.floor(((parseFloat(box.getAttribute("width")) * graphWidth) / 100 - 4) / letter);
    const name = group.querySelector("title").textContent.replace(/ \([^(]*\)$/, "");
    const forms = [name, ...(label.getAttribute("data-forms")?.split("\n") ?? [])];
    label.textContent = room < 3 ? "" : (forms.find((form) => form.length <= room) ?? `${forms.at(-1).slice(0, room - 1)}…`);
    label.setAttribute("x", `${parseFloat(box.getAttribute("x")) + 300 / graphWidth}%`);
  }
  const subtitle = document.getElementById("subtitle");
  subtitle.style.fontSize = `${window.fontsize * Math.min(1, graphWidth / (subtitle.textContent.length * letter))}px`;
};
