document.documentElement.style.colorScheme = localStorage.getItem("kdrift-theme") ?? "";

// A sign-in link holds the token in its fragment (#token=...). Browsers never send a fragment, so no log records it.
function signInFromFragment() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  document.forms[0].token.value = token;
  document.forms[0].submit();
}
addEventListener("hashchange", signInFromFragment);
signInFromFragment();
