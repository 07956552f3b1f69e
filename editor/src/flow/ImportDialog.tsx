export const importFile = (_: File) => {};
export const ImportDialog = () => null;
