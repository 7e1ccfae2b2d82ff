// Reads what Python packed, and packs selections for it.

/** @import {Column} from "./types.js" */

/** @param {string} text */
function inflated(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

/**
 * The inverse of `pack` in `colorings.py`.
 * @param {string} text
 */
export function unpack(text) {
  return inflated(text).json();
}

/**
 * The inverse of `_pack_column`.
 * @param {string} text
 * @returns {Promise<Column>}
 */
export async function unpackColumn(text) {
  const [header, codes] = text.split(" ");
  const { levels, nCells, ...column } = await unpack(header);
  const planes = new Uint8Array(await inflated(codes).arrayBuffer());
  const values = new Float64Array(nCells);
  for (let cell = 0; cell < nCells; cell++) {
    let code = 0;
    for (let at = cell, shift = 0; at < planes.length; at += nCells, shift += 8) code |= planes[at] << shift;
    values[cell] = levels[code] ?? NaN;
  }
  return { ...column, values };
}

/**
 * A bit for each cell, lowest first.
 * @param {Uint8Array | null} mask
 */
export function toBits(mask) {
  const bytes = new Uint8Array(Math.ceil((mask?.length ?? 0) / 8));
  mask?.forEach((isSet, cell) => (bytes[cell >> 3] |= isSet << (cell & 7)));
  return new DataView(bytes.buffer);
}

/**
 * The inverse of `toBits`; null if no bit is set.
 * @param {DataView} bits
 * @param {number} nCells
 */
export function fromBits(bits, nCells) {
  if (bits.byteLength !== Math.ceil(nCells / 8)) return null; // none, or of cells that are not on show yet
  const mask = Uint8Array.from({ length: nCells }, (_, cell) => (bits.getUint8(cell >> 3) >> (cell & 7)) & 1);
  return mask.includes(1) ? mask : null;
}
