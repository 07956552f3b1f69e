msg.headers["set-cookie"] &&= msg.headers["set-cookie"].split(/,\s*(?=[^\s=;,]+=)/);
