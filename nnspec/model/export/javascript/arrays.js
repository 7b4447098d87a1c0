// The steps of a program, on flat typed arrays. Each fills `out`, and allocates nothing.

export function unpack(Type, base64) {
  const text = atob(base64),
    bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Type(bytes.buffer);
}

export function join(out, parts) {
  let at = 0;
  for (const part of parts) for (let i = 0; i < part.length; i++) out[at++] = part[i];
}

export function joinChannels(out, parts, positions) {
  for (let position = 0, at = 0; position < positions; position++) {
    for (const part of parts) {
      const channels = part.length / positions;
      for (let i = 0; i < channels; i++) out[at++] = part[position * channels + i];
    }
  }
}

// Takes a run from each of the `firsts`, whose places go up by `rise`.
export function takeRuns(out, source, firsts, rise) {
  const length = out.length / firsts.length;
  for (let run = 0, at = 0; run < firsts.length; run++) {
    for (let i = 0; i < length; i++) out[at++] = source[firsts[run] + i * rise];
  }
}

export function takeRow(out, table, index) {
  for (let i = 0; i < out.length; i++) out[i] = table[index * out.length + i];
}

// The weights have a row for each input. Those of a zero are skipped, as most of a one-hot code's
// are. The others are added four at a time, but in their order, so that rounding is the same.
export function dense(out, source, weights, biases, start = 0) {
  const units = biases.length | 0;
  let waiting = 0,
    a = 0,
    b = 0,
    c = 0,
    p = 0,
    q = 0,
    r = 0;
  for (let i = 0; i < units; i++) out[start + i] = biases[i];
  for (let j = 0, s = 0; j < source.length; j++, s += units) {
    const x = source[j];
    if (x === 0) continue;
    if (waiting === 0) {
      a = x;
      p = s;
    } else if (waiting === 1) {
      b = x;
      q = s;
    } else if (waiting === 2) {
      c = x;
      r = s;
    } else {
      for (let i = 0; i < units; i++) {
        out[start + i] =
          out[start + i] + a * weights[p + i] + b * weights[q + i] + c * weights[r + i] + x * weights[s + i];
      }
    }
    waiting = (waiting + 1) & 3;
  }
  if (waiting > 0) for (let i = 0; i < units; i++) out[start + i] += a * weights[p + i];
  if (waiting > 1) for (let i = 0; i < units; i++) out[start + i] += b * weights[q + i];
  if (waiting > 2) for (let i = 0; i < units; i++) out[start + i] += c * weights[r + i];
}

// Multiplies two stacks of matrices. Each lies by rows, unless the left ones are turned.
export function multiplyMatrices(out, left, right, rows, depth, columns, isTurned) {
  const rowStep = isTurned ? 1 : depth,
    depthStep = isTurned ? rows : 1;
  for (let matrix = 0, at = 0; at < out.length; matrix++) {
    for (let row = 0; row < rows; row++) {
      const first = matrix * rows * depth + row * rowStep;
      for (let column = 0; column < columns; column++) {
        const second = matrix * depth * columns + column;
        let sum = 0;
        for (let j = 0; j < depth; j++) sum += left[first + j * depthStep] * right[second + j * columns];
        out[at++] = sum;
      }
    }
  }
}

// Reduces equal pieces of the source, of which `stride` at a time are interleaved.
export function reducePieces(out, source, stride, reduction) {
  const length = source.length / out.length;
  for (let i = 0; i < out.length; i++) {
    out[i] = reduction(source, (i - (i % stride)) * length + (i % stride), length, stride);
  }
}

export function sumOf(values, first, length, stride) {
  let sum = 0;
  for (let j = 0; j < length; j++) sum += values[first + j * stride];
  return sum;
}

export function maxOf(values, first, length, stride) {
  let highest = -Infinity;
  for (let j = 0; j < length; j++) highest = Math.max(highest, values[first + j * stride]);
  return highest;
}

export function argmaxOf(values, first, length, stride) {
  let best = 0;
  for (let j = 1; j < length; j++) if (values[first + j * stride] > values[first + best * stride]) best = j;
  return best;
}

export function secondOf(values, first, length, stride) {
  let highest = -Infinity,
    next = -Infinity;
  for (let j = 0; j < length; j++) {
    next = Math.max(next, Math.min(highest, values[first + j * stride]));
    highest = Math.max(highest, values[first + j * stride]);
  }
  return next;
}

// Copies the window whose corner is at `top` and `left`, with zeros beyond the picture's edges.
export function copyWindow(out, picture, { height, width, channels, rows, columns }, top, left) {
  const line = width * channels,
    end = (left + columns) * channels;
  for (let y = top, at = 0; y < top + rows; y++) {
    const isInside = y >= 0 && y < height;
    for (let x = left * channels; x < end; x++) out[at++] = isInside && x >= 0 && x < line ? picture[y * line + x] : 0;
  }
}

export function convolve(out, picture, windows, patch, kernels, biases) {
  const { across, strideDown, strideAcross, top, left } = windows;
  for (let y = 0, at = 0; at < out.length; y++) {
    for (let x = 0; x < across; x++, at += biases.length) {
      copyWindow(patch, picture, windows, y * strideDown - top, x * strideAcross - left);
      dense(out, patch, kernels, biases, at);
    }
  }
}

export function pool(out, picture, windows, patch, reduction, divisor) {
  const { channels, rows, columns, across, strideDown, strideAcross } = windows;
  for (let y = 0, at = 0; at < out.length; y++) {
    for (let x = 0; x < across; x++) {
      copyWindow(patch, picture, windows, y * strideDown, x * strideAcross);
      for (let i = 0; i < channels; i++) out[at++] = reduction(patch, i, rows * columns, channels) / divisor;
    }
  }
}

export function sigmoid(x) {
  return 1 / (1 + Math.exp(-x));
}

export function softplus(x) {
  return Math.max(x, 0) + Math.log1p(Math.exp(-Math.abs(x)));
}

// Abramowitz and Stegun's series 7.1.6, whose terms have one sign, so that no digits cancel.
export function erf(x) {
  if (!(Math.abs(x) < 6)) return Math.sign(x);
  let sum = 0;
  for (let term = x, odd = 3; sum + term !== sum; odd += 2) {
    sum += term;
    term *= (2 * x * x) / odd;
  }
  return Math.max(-1, Math.min(1, (2 / Math.sqrt(Math.PI)) * Math.exp(-x * x) * sum));
}
