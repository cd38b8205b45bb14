document.documentElement.style.colorScheme = localStorage.getItem("kdrift-theme") ?? "";

// A link may carry a token in its fragment, which browsers send to no server and so to no log.
function signInFromFragment() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  document.forms[0].token.value = token;
  document.forms[0].submit();
}
addEventListener("hashchange", signInFromFragment);
signInFromFragment();
