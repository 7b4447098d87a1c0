// Notes on the inputs that the network makes from those that are set, such as a combination or a difference.

import { showList, showValue } from "./wording.js";

export function describeSurprise({ name, kind, columns, value, low, high }, { style, isOwn, hasRare, isExtra }) {
  if (kind === "range") {
    const [here, from, to] = [value, low, high].map((at) =>
      showValue(style, at, Math.min(high - low, Math.abs(at)) / 100),
    );
    const usual = low === high ? `all had ${from}` : `were between ${from} and ${to}`;
    return `Here ${name} comes to ${here}, and the examples ${usual}. So the answer is a guess.`;
  }
  const subject = isOwn
      ? "this value"
      : columns.length > 1
        ? `this combination of ${showList(columns)}`
        : `this ${name}`,
    cause = hasRare
      ? `Too few examples, or none, had ${subject}, so this page takes it as new`
      : `The network never saw ${subject}`;
  return isExtra ? `${cause}.` : `${cause}, and the answer is a guess.`;
}

// Gives those of the module's surprises that no control shows for itself, each with its `text`.
export function explainSurprises(made, surprises) {
  return surprises.flatMap((surprise) => {
    const input = made.find(({ name, kind }) => name === surprise.name && kind === surprise.kind);
    return input ? [{ ...surprise, isExtra: input.isExtra, text: describeSurprise(surprise, input) }] : [];
  });
}
