for (const slider of document.querySelectorAll("input[data-epochs]")) {
  const figure = slider.closest("figure");
  const moving = slider.closest(".lead") ?? figure; // the curve beside it follows too
  const show = () => {
    const epoch = slider.dataset.epochs.split(" ")[slider.value];
    const isKept = slider.value === slider.dataset.kept;
    figure.querySelector("output").textContent = epoch;
    slider.setAttribute("aria-valuetext", isKept ? `${epoch}, kept` : epoch);
    for (const part of moving.querySelectorAll("[data-frame]")) {
      part.classList.toggle("off", part.dataset.frame !== slider.value);
    }
  };
  slider.addEventListener("input", show);
  figure.querySelector("button")?.addEventListener("click", () => {
    slider.value = slider.dataset.kept;
    show();
  });
  show();
}

// Paper cannot be unfolded.
addEventListener("beforeprint", () => {
  for (const folded of document.querySelectorAll("details")) folded.open = true;
});
