for (const slider of document.querySelectorAll("input[data-epochs]")) {
  const figure = slider.closest("figure");
  slider.addEventListener("input", () => {
    figure.querySelector("output").textContent = slider.dataset.epochs.split(" ")[slider.value];
    for (const part of figure.querySelectorAll("[data-frame]")) {
      part.classList.toggle("off", part.dataset.frame !== slider.value);
    }
  });
}

// Paper cannot be unfolded.
addEventListener("beforeprint", () => {
  for (const folded of document.querySelectorAll("details")) folded.open = true;
});
