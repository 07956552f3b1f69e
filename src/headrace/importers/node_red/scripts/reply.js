const {_request, _response, ...original} = msg._response ? msg : msg.input;
if (!_response) node.error(msg.error.message, original);
