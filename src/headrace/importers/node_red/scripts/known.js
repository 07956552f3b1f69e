// JavaScript would take null and empty text for 0.
const known = (given) => (given === null || (given?.trim?.() ?? given)?.length === 0 ? NaN : given);
