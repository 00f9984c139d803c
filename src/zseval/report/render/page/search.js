"use strict";
// Finds a reader's words in a text.

// Case, accents and the shape of quotes do not count in a search.
function folded(text) {
  const withoutAccents = text.normalize("NFKD").replace(/\p{M}/gu, "");
  return withoutAccents.replace(/[‘’]/g, "'").replace(/[“”]/g, '"').toLowerCase();
}

function searchWords(query) {
  return folded(query).split(/\s+/).filter(Boolean);
}

// Cuts a text into pieces, each of which is either all found or all not.
function splitAtMatches(text, words) {
  const characters = [...text];
  // Folding can change a text's length, as from "ﬁ" to "fi", so each position's source is kept.
  const sourceIndices = characters.flatMap((character, index) => Array(folded(character).length).fill(index));
  const foldedText = characters.map(folded).join("");
  const foundIndices = new Set();
  for (const word of words) {
    for (let start = foldedText.indexOf(word); start >= 0; start = foldedText.indexOf(word, start + 1)) {
      for (const index of sourceIndices.slice(start, start + word.length)) foundIndices.add(index);
    }
  }
  const pieces = [];
  characters.forEach((character, index) => {
    const isFound = foundIndices.has(index);
    if (pieces.at(-1)?.isFound === isFound) pieces.at(-1).text += character;
    else pieces.push({ text: character, isFound });
  });
  return pieces;
}
