req.files = [];
for (const [fieldname, given] of Object.entries(req.body)) {
  for (const {filename, mediaType, data} of [given].flat().filter((each) => Buffer.isBuffer(each?.data))) {
    req.files.push({fieldname, originalname: filename, mimetype: mediaType, buffer: data, size: data.length});
    delete req.body[fieldname];
  }
}
